"""The state document of each table, its store, and the import of older formats."""
