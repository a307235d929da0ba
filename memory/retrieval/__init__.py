"""Selects and ranks the passages of a search."""
