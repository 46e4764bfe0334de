"""Tuned kernels for CUDA. They share the CPU's filters, proved epilogues, tables and fusion."""
