"""Operators that work along the spatial axes of an image or a volume."""
