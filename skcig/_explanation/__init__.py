"""The result of ``explain``, and its views."""
