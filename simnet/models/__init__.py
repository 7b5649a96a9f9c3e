"""The decoder, its layers, and the kernels that they run on."""
