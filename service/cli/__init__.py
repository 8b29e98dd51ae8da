"""The `nasa` command."""
