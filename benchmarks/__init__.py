"""Benchmark suites. Run `python -m benchmarks --help`."""
