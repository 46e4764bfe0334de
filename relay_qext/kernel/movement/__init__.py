"""Kernels that rearrange or resample a tensor."""
