"""Tables, sums and products of 8-bit tensors."""
