"""Embedding tables as people save them. `loader` is the way in."""
