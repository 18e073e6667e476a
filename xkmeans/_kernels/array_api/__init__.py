"""The portable kernels: Array API code that runs on every backend, and defines what the tuned ones return."""
