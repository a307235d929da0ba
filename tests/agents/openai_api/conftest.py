"""Fixtures and helpers that call `/v1` with the real `openai` client."""

import pytest
from openai import OpenAI

from tests.agents.server_fixtures import model, server, user  # noqa: F401


def build_openai_client(caller):
    return OpenAI(base_url=f"{caller.url}/v1", api_key=caller.token, max_retries=0)


class Conversation:
    """Keeps the history and sends all of it each time, as OpenAI's clients do."""

    def __init__(self, client, *messages, **options):
        self.client, self.messages, self.options = client, list(messages), {"model": "assistant", **options}

    def send_message(self, text):
        """Send the history with `text` as a new user message, record the reply, and return the completion."""
        self.messages.append({"role": "user", "content": text})
        completion = self.client.chat.completions.create(messages=self.messages, **self.options)
        self.messages.append(completion.choices[0].message.model_dump(exclude_none=True))
        self.session_id = completion.matrix["sessionId"]
        return completion

    def fork(self, message_count):
        """Return a new conversation with the first `message_count` messages of this one."""
        return Conversation(self.client, *self.messages[:message_count], **self.options)


@pytest.fixture
def openai(user, model):  # noqa: F811
    with build_openai_client(user) as client:
        yield client
