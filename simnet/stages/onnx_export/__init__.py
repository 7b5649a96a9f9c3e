"""`export --format onnx`: a folder that captions without JAX. caption.py is copied into it."""
