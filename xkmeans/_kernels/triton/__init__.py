"""The tuned kernels for NVIDIA GPUs, in Triton. Only `cuda`, `device` and `tiles` load without Triton."""
