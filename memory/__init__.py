"""Memories, plans and the access log, with scoped hybrid search. Callers check permissions."""
