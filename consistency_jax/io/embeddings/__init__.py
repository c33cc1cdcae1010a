"""Embedding tables as people save them. `loading` is the way in."""
