"""Fitted models as they are served: their vectors, new users, and the terms of a score."""
