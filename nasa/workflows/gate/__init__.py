"""The CI gate: limits, baselines, the checks, and the files that CI systems show."""
