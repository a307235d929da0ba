"""Turns text into the passages, terms and vectors that a search compares."""
