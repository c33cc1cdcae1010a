"""Transforms that make a table more consistent, and the search among them."""
