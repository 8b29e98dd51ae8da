"""The methods that fit a delta, and their registry."""
