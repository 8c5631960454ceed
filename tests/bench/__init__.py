"""Benchmarks of whole clusters on loopback. docs/performance.md gives the method."""
