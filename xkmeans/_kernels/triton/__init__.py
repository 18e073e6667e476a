"""The tuned kernels for NVIDIA GPUs, in Triton. Only `availability`, `driver` and `tiles` load without Triton.

In a kernel, a name with a capital letter is a pointer, and one that is all capitals is known at compile time.
"""
