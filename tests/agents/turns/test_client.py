"""`agents.client` rejects unknown fields and invalid users, and has precise type annotations."""

import inspect
import subprocess
import sys

import pytest
from django.contrib.auth.models import AnonymousUser

from agents import client
from agents.actors import Actor, op
from agents.core.prompts import Prompt, PromptFields
from agents.testing.model import Call
from conversation.models import Request
from tests.agents.turns.helpers import assert_raises_code, count_rows
from tests.support.server import ROOT

pytestmark = pytest.mark.usefixtures("plain_actor")


@pytest.mark.parametrize(("keyword", "suggestion"), [("profile", "profile_key"), ("sesion_id", "session_id")])
async def test_an_unknown_keyword_is_refused_with_the_nearest_one(matrix, owner, plain_actor, keyword, suggestion):
    for call in (
        lambda **fields: client.prompt(owner.user, "plain", "Hi", **fields),
        lambda **fields: plain_actor(owner).invoke_agent("Hi", **fields),
    ):
        with assert_raises_code("invalid") as exc_info:
            await call(**{keyword: "explain"})
        assert exc_info.value.message == f"Unknown field {keyword!r}. Did you mean {suggestion!r}?"
    assert await count_rows(Request) == 0


@pytest.mark.parametrize(
    ("target", "op_name", "payload", "hint"),
    [
        ("plain", "$prompt", {"prompt": "Hi", "profile": "explain"}, "Did you mean 'profileKey'?"),
        ("plain", "$prompt", {"prompt": "Hi", "attachments": []}, "The fields are: prompt, "),
        ("system.agents", "$cancel", {"request": "r"}, "Did you mean 'requestId'?"),
    ],
)
async def test_an_unknown_payload_field_is_refused_by_name(matrix, owner, target, op_name, payload, hint):
    with assert_raises_code("invalid") as exc_info:
        await client.invoke(owner.user, target, op_name, payload)
    assert repr(list(payload)[-1]) in exc_info.value.message
    assert hint in exc_info.value.message


def test_the_keywords_are_the_fields_of_a_prompt():
    parameters = inspect.signature(client.prompt).parameters.values()
    keywords = {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY} - {"tenant"}
    assert (
        keywords == PromptFields.__optional_keys__ == Prompt.model_fields.keys() - {"prompt", "target", "principal_id"}
    )


async def test_a_tenant_is_always_a_string(matrix, owner, outsider):
    type("Desk", (Actor,), {"mount": "desk", "echo": op(name="echo")(lambda self, ctx: ctx.tenant)})
    matrix.model.follow([Call("desk__echo"), "Done."])
    turn = await matrix.acting_as(owner.user, 7).prompt("desk", "Which tenant?")
    assert (turn.phase, turn.calls[0]["result"]) == ("done", "7")
    for tenant, expected in [(8, "8"), (8, "8"), (outsider, str(outsider.pk)), (None, "")]:
        assert await client.invoke(owner.user, "desk", "echo", tenant=tenant) == expected
    with assert_raises_code("invalid"):
        await client.invoke(owner.user, "desk", "echo", tenant="x" * 201)


async def test_a_call_without_a_saved_user_raises_an_error_that_names_the_user(matrix, django_user_model):
    for user, code in [
        (AnonymousUser(), "unauthenticated"),
        (None, "unauthenticated"),
        ("ada", "invalid"),
        (django_user_model(), "invalid"),
    ]:
        with assert_raises_code(code) as exc_info:
            await client.prompt(user, "plain", "Hi")
        assert "user" in exc_info.value.message


TYPED_PROGRAM = """
from typing import assert_type

from django.contrib.auth.models import User

from agents import client
from agents.actors import Context
from agents.core.prompts import PromptResult
from agents.core.results import JsonResult


async def use(ctx: Context) -> None:
    assert_type(ctx.user, User)
    assert_type(client.prompt(ctx.user, "shop", "Hi", tenant=7, blocking=True)["text"], str)
    assert_type(await client.prompt(ctx.user, "shop", "Hi"), PromptResult)
    assert_type(await client.invoke(ctx.user, "shop", "find", {"number": 7}), JsonResult)
    client.prompt(ctx.user, "shop", "Hi", profile="explain")  # type: ignore[arg-type]
"""


@pytest.mark.timeout(900)  # without its cache, mypy takes minutes
def test_mypy_infers_the_types_and_flags_an_unknown_keyword(tmp_path):
    (program := tmp_path / "program.py").write_text(TYPED_PROGRAM)
    mypy_result = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True)
    assert mypy_result.returncode == 0, mypy_result.stdout + mypy_result.stderr
