"""When work is due, and the two schedulers that wait for it: Cloud Tasks, and a local one."""
