"""Writing a delta in the formats that other servers load."""
