"""Runs turns under fault injection, then checks each guarantee. docs/guarantees.md describes it."""
