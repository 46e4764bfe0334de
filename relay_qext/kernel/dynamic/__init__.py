"""Dense layers with float results whose weights stay packed in 8, 4 or 2 bits: dynamic-range and weight-only ones."""
