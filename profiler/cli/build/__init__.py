"""`profiler build`. Only `dataform` and `scheduled_query` import Google's clients."""
