"""A study before it runs: its problems, backends and metrics, and the key of each row."""
