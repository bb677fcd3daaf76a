"""From a library's model to stages, and from stages to an engine."""
