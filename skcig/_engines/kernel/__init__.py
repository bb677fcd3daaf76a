"""Integrated gradients for kernel machines."""

from .readers import read_kernel

__all__ = ["read_kernel"]
