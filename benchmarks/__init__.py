"""Benchmark problems, their plain-PyMC peers, and the measure. Run ``python -m benchmarks``."""
