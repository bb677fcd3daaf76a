"""The parts of a path explainer that join a model, an engine and a reference."""
