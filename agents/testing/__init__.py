"""Helpers for testing actors. docs/testing.md shows them at work."""
