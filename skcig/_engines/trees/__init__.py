"""Exact integrated gradients for tree models. Importing any of it loads Numba."""
