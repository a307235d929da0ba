"""Parsers for import items, with one module for each source format."""
