"""The tuned kernels for a CPU, compiled by Numba."""
