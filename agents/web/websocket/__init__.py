"""The websocket inbox."""
