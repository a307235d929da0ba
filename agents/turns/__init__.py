"""The turn loop: recall, call the model, run its tool calls, and repeat."""
