"""What turns text into vectors: an ONNX model in the process, an endpoint, or a function."""
