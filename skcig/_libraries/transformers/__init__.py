"""Hugging Face pipelines, and the models of sentence-transformers."""
