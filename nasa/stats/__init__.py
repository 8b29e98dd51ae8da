"""Metrics, intervals, calibration and error budgets, computed from arrays."""
