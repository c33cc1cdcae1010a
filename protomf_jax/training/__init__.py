"""Batches, the pure step and epoch, and the loop around them."""
