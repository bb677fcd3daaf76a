"""Joining a model, an engine and a reference, to attribute the user's rows."""
