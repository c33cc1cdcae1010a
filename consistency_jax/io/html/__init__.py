"""Self-contained report pages."""
