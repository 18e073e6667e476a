"""The tuned kernels for NVIDIA GPUs, in Triton. Only `cuda` needs a GPU to run, and it alone loads without Triton."""
