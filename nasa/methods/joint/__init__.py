"""The joint method."""
