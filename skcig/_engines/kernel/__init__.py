"""Integrated gradients for kernel machines."""
