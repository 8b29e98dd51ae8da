"""Errors, items, templates and options: the plain values that every other package uses."""
