"""The planner: from a table's state and resources to a plan. It reads, and never writes."""
