"""`pydantic-ai:` models. Only `provider` and `vendors` can be imported without the `pydantic-ai` extra."""
