"""Consistency of tables whose entries are drawn independently from one law."""
