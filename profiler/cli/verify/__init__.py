"""`profiler verify`: an end-to-end test that a rebuild leads to a profile."""
