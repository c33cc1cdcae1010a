"""Saved runs, exports and settings files."""
