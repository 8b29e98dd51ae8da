"""The ways in: the HTTP API and the `nasa` command."""
