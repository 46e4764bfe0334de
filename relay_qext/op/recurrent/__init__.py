"""Layers with a state. Each takes the state as operands, and returns the new one after its output."""
