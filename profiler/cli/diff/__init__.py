"""`profiler diff`"""
