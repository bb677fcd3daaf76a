"""Engines: from rows, baselines and weights to attributions."""
