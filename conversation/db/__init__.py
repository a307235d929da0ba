"""Database access from async code, and prepared statements for the hot paths."""
