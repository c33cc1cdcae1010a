"""Interactions, groups and splits, and where they come from."""
