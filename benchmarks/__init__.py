"""Speed and quality targets. Run one as `python -m benchmarks.NAME`; docs/benchmarks.md has the figures."""
