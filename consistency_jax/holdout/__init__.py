"""Recall on items held out of sets, also where the table was trained on those sets."""
