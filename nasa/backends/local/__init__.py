"""The back end for weights on this machine."""
