"""The built-in actors. Their module and class names are stored in `Memory.actor_class`, so they cannot change."""
