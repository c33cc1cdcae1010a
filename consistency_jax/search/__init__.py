"""Exact top-k search in tiles, which never holds a queries × items matrix."""
