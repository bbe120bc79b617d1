"""One alert for each fault, at its root table. docs/runbook.md states the rules and the bounds.

A table's `faults` are in its own state document. `grouping` assigns each to an incident, by
`lineage`. An incident's members are found by listing the documents' metadata, so joining one
writes no shared object. `announcing` logs it, and `schedules` learns when a build is overdue.
"""
