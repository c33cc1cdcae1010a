"""The precision of a set, and the consistency of a given table."""
