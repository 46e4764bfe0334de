"""Pooling, means and reductions along rows."""
