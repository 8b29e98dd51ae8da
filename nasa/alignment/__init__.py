"""Probing, choosing heads, the tuners and calibration."""
