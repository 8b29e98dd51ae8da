"""The delta: what it records and how it is stored."""
