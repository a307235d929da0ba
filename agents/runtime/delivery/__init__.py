"""Delivers committed frames to the inboxes that follow their requests."""
