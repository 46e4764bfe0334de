"""Quantization parameters and fixed-point arithmetic. Every function runs on NumPy arrays and on graph tensors."""
