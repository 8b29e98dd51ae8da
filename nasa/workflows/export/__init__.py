"""Writing a delta for another server, with the files that describe it."""
