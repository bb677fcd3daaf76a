"""Integrated gradients for multi-layer perceptrons."""

from .readers import read_network

__all__ = ["read_network"]
