"""`profiler replay`"""
