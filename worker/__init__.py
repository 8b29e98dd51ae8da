"""Storing and running jobs. Only the job's own process imports torch."""
