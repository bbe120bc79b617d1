"""Benchmarks of the product against the sandbox. See docs/benchmarks.md."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
