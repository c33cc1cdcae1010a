"""Settings by concern, their defaults, and the one function that resolves them."""
