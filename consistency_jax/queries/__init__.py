"""Ways to turn a set into a query, and the verdict between them."""
