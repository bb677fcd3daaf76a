"""Distributional feature attribution (Li and Ting, 2026)."""

from .explainer import DFAXExplainer

__all__ = ["DFAXExplainer"]
