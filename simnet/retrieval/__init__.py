"""The index of similar training images, and how it guides a search."""
