"""`profiler demo`: the real function against the sandbox."""
