"""The `/v1` endpoints: OpenAI's chat completions API, where the model name selects an actor."""
