"""What computes a block of rows: portable Array API code, or kernels tuned for a device."""
