"""Build the model's input: its sections, their formats, and the messages that fit the window."""
