"""Attention over packed prompts, and the NAS that is read from it."""
