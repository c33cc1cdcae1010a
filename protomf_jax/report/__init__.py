"""The page of a run, for readers who read no code."""
