"""Tuned CPU kernels: TIR generated from Python, with weights packed and requantization proved at compile time."""
