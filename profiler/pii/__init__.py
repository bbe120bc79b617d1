"""Detects untagged personal data, from a field's name and type or from a profile's top values."""

from profiler.pii.names import classify_field
from profiler.pii.values import classify_values

__all__ = ["classify_field", "classify_values"]
