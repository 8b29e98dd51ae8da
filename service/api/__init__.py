"""The HTTP API. Routes only parse, call and return."""
