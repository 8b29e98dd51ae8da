"""The store of datasets, deltas, aliases and jobs, and the worker that runs jobs in child processes."""
