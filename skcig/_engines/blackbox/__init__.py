"""Integrated gradients of any model, from its values alone."""

from .engine import BlackBoxEngine

__all__ = ["BlackBoxEngine"]
