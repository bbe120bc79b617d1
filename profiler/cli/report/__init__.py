"""`profiler report`"""
