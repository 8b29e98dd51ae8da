"""Finding, fingerprinting and loading a model's files."""
