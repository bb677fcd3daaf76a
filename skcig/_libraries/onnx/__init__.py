"""ONNX Runtime sessions: how to call one, and how to read its graph."""
