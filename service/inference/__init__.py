"""Answering decisions: the loaded models and the batcher."""
