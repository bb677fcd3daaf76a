"""One HTML file that explains a model to someone who has no Python.

``inputs`` checks the arguments, ``sections`` and ``effects`` compute what the page
says, and ``page`` fills in ``templates/``, which hold all of its sentences.
"""

from .report import Report

__all__ = ["Report"]
