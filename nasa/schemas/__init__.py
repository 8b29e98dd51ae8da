"""The service's requests and responses, which the client shares."""
