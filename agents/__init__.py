"""The agents app: actors, their turns, and the interfaces that call them."""
