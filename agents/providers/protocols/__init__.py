"""The three wire protocols. Each has a module that builds requests, and one that reads streams."""
