"""Operators that move, pick or repeat elements, and leave their values as they are."""
