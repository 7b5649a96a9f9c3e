"""The encoders as ONNX graphs, which need the extra `onnx`."""
