"""Flax models. Every score is the inner product of a user tower and an item tower."""
