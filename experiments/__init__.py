"""Scripts that produce the figures in the docs, using only the public API."""
