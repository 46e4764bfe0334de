"""`make replay`: shows whether two commits generate the same code."""
