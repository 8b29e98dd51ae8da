"""Faster and smaller linear layers for CPUs."""
