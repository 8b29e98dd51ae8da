"""Fitting a delta with a method, and reporting on held-out rows."""
