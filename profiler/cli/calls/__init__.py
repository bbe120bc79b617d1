"""The API calls of commands: concurrency, retries and rate limits."""
