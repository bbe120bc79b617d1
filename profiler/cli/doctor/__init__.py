"""`profiler doctor`: read-only checks of a deployment."""
