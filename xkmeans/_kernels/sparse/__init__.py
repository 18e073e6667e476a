"""The operations on sparse blocks. Only their two hot loops differ between the kernel sets."""
