"""Kernels tuned for the CPU, compiled by Numba."""
