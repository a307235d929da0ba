"""One call of an op: its checks, its approval, its actor instance and its record."""
