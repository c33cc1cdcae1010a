"""Ranks, accuracy and fairness figures."""
