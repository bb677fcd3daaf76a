"""Integrated gradients for multi-layer perceptrons."""
