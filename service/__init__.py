"""The HTTP API and the `nasa` command."""
