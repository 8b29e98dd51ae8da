"""Metrics, and the results that the verbs return."""
