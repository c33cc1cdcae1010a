"""Aim each group's share of the top-10 lists, through one score offset per group."""
