"""The server side of the Chat Completions, Responses and Messages protocols, for `ModelServer`."""
