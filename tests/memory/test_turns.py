"""Recall and the memory ops during a turn."""

import pytest

from agents.testing.model import Call, Fail
from conversation.db.connections import run_in_db
from conversation.errors import Conflict, Invalid, NotFound
from memory import store
from memory.models import AccessRecord, Memory
from tests.memory.support import build_location

pytestmark = pytest.mark.usefixtures("shop")

MEMORY = "system.agents.memory"


def load_values(queryset, *fields):
    return run_in_db(lambda: list(queryset.order_by("pk").values_list(*fields, flat=len(fields) == 1)))


def get_recalled(turn):
    return next(frame.data["memories"] for frame in turn.frames if frame.phase == "started")


async def call_from_model(matrix, op, arguments, prompt="Go on", target="store", **fields):
    """Run a turn whose model calls `op` once, and return the data of its `tool-result` frame."""

    def build_reply(model_input):
        if model_input.entries[-1].role == "tool":
            return "Done."
        return Call(
            next(tool.name for tool in model_input.tools if tool.name.endswith(op.replace(".", "_"))), arguments
        )

    matrix.model.follow(build_reply)
    turn = await matrix.prompt(target, prompt, **fields)
    matrix.model.follow(lambda model_input: "OK.")
    return next(frame.data for frame in turn.frames if frame.phase == "tool-result")


async def test_what_was_said_is_recalled_in_another_session_but_not_its_own(matrix, outsider):
    first = await matrix.prompt("store", "My dog is called Biscuit")
    assert get_recalled(await matrix.prompt("store", "What is my dog called?")) == []

    turn = await matrix.prompt("store", "Is Biscuit my dog?", new_session=True)
    episode = await run_in_db(Memory.objects.get, request_key=first.request_id)
    assert (episode.kind, episode.session_key) == ("episode", first.session_id)
    assert get_recalled(turn)[0]["id"] == episode.pk
    assert "My dog is called Biscuit" in matrix.model.inputs[-1].system
    assert str(episode.created_at.date()) in matrix.model.inputs[-1].system

    assert get_recalled(await matrix.acting_as(outsider.user).prompt("store", "dog", session_id=first.session_id)) == []
    assert get_recalled(await matrix.prompt("store.orders", "What is my dog called?")) == []


async def test_a_resumed_turn_recalls_by_the_prompt_that_it_continues(matrix):
    saved = await matrix.invoke(MEMORY, "memory.save", target="store", content="I like tea")
    matrix.model.follow([Fail(), "Tea."])
    failed = await matrix.prompt("store", "What do I like?")
    resumed = await matrix.invoke("system.agents", "$resume", requestId=failed.request_id)
    assert [memory["id"] for memory in get_recalled(await matrix.ended(resumed["requestId"]))] == [saved["id"]]


async def test_an_episode_reuses_the_vector_of_its_query(matrix):
    await matrix.prompt("store", "I like tea")
    assert await load_values(Memory.objects, "passages__dimensions") == [48]


async def test_a_chat_without_memory_neither_reads_nor_writes(matrix):
    await matrix.invoke(MEMORY, "memory.save", target="store", content="I like tea")
    await matrix.invoke(MEMORY, "plan.create", target="store", title="Brew tea", steps=[])
    turn = await matrix.prompt("store", "Secretly I prefer coffee", memory=False)
    model_input = matrix.model.inputs[-1]
    assert "tea" not in model_input.system and not any("memory" in tool.name for tool in model_input.tools)
    with pytest.raises(Conflict):
        await matrix.invoke(MEMORY, "memory.save", target="store", content="x", sessionId=turn.session_id)
    assert await load_values(Memory.objects, "content") == ["I like tea"]


async def test_nothing_is_learnt_from_an_agents_prompt(matrix):
    assert (await matrix.invoke("store.orders", "ask", text="The user is a pirate"))["phase"] == "done"
    assert await load_values(Memory.objects, "content") == []


async def test_recall_across_actors_is_logged_with_its_trace(matrix):
    saved = await matrix.invoke("store.orders", "note", text="Order 7 is late")
    assert saved["target"] == "store.orders"
    assert (
        get_recalled(await matrix.prompt("store", "order", profile_key="wide", trace_id="t1"))[0]["id"] == saved["id"]
    )
    refused = await matrix.prompt("store", "order", profile_key="all", trace_id="t2")
    assert (refused.phase, get_recalled(refused)) == ("done", [])
    assert await load_values(AccessRecord.objects, "actor", "action", "scope", "memory_ids", "trace_id", "refused") == [
        ("store", "recall", "subtree", [saved["id"]], "t1", False),
        ("store", "recall", "global", [], "t2", True),
    ]


@pytest.mark.parametrize(
    "wider_arguments", [{"scope": "global"}, {"scope": "subtree"}, {"target": "store.orders"}, {"profileKey": "wide"}]
)
async def test_a_model_cannot_widen_its_scope(matrix, owner, grant_permission, wider_arguments):
    await run_in_db(grant_permission, owner, "use_global_scope")
    result = await call_from_model(matrix, "memory.search", {"query": "order", **wider_arguments})
    assert result["error"]["code"] == "forbidden"
    assert await load_values(AccessRecord.objects, "refused") == [True]


async def test_a_model_cannot_forget_outside_its_scope(matrix, owner, outsider):
    for location in (build_location(owner, "store.orders"), build_location(outsider, "store")):
        memory = await run_in_db(store.save, location, "Keep me")
        assert (await call_from_model(matrix, "memory.forget", {"id": memory.pk}))["error"]["code"] == "not_found"
    assert await run_in_db(Memory.objects.filter(content="Keep me").count) == 2


async def test_a_hallucination_is_saved_once_as_an_assistant_note(matrix):
    for wording in ("The user owns a red boat", "the user owns a red boat.", "User owns a big red boat"):
        assert (await call_from_model(matrix, "memory.save", {"content": wording}, "Hello", new_session=True))["ok"]
    [(pk, author)] = await load_values(Memory.objects.filter(kind="fact"), "pk", "author")
    assert author == "assistant"
    [results] = (await call_from_model(matrix, "memory.search", {"query": "boat", "limit": 1}))["result"]
    assert results["kind"] == "assistant's note"

    await matrix.invoke(MEMORY, "memory.forget", id=pk)
    assert not (await call_from_model(matrix, "memory.save", {"content": "The user owns a red boat"}))["ok"]


async def test_only_the_users_words_let_a_model_correct_a_fact(matrix):
    alder = (await call_from_model(matrix, "memory.save", {"content": "Works at Alder"}, "I work at Alder"))["result"]
    correction = {"content": "Works at Birch", "replaces": alder["id"]}
    assert not (await call_from_model(matrix, "memory.save", correction, "How is work?"))["ok"]
    assert (await call_from_model(matrix, "memory.save", correction, "I now work at Birch"))["ok"]
    facts = await load_values(Memory.objects.filter(kind="fact"), "content", "state")
    assert facts == [("Works at Alder", "superseded"), ("Works at Birch", "current")]


@pytest.mark.parametrize(
    ("holder", "held_under", "corrected_under"),
    [("store.orders", "default", "wide"), ("store.orders", "edit", "edit"), ("store.desk", "default", "wide")],
)
async def test_a_correction_from_another_actor_is_logged_and_reaches_the_facts_holder(
    matrix, holder, held_under, corrected_under
):
    chat = await matrix.prompt(holder, "Hello", profile_key=held_under)
    holder_arguments = {"target": holder, "sessionId": chat.session_id}
    alder = await matrix.invoke(MEMORY, "memory.save", content="Works at Alder", **holder_arguments)
    correction = {"content": "Works at Birch", "replaces": alder["id"]}
    assert (
        await call_from_model(matrix, "memory.save", correction, "I now work at Birch", profile_key=corrected_under)
    )["ok"]

    assert await load_values(AccessRecord.objects.filter(action="save"), "actor", "memory_ids") == [
        ("store", [alder["id"]])
    ]
    for location in ({**holder_arguments, "scope": "actor"}, {"target": "store", "profileKey": corrected_under}):
        results = await matrix.invoke(MEMORY, "memory.search", query="works", **location)
        assert [memory["content"] for memory in results if memory["kind"] == "fact"] == ["Works at Birch"]


async def test_a_request_to_forget_is_not_kept_as_an_episode(matrix):
    saved = await call_from_model(matrix, "memory.save", {"content": "Has asthma"}, "I have asthma")
    await call_from_model(matrix, "memory.forget", {"id": saved["result"]["id"]}, "Forget my asthma")
    assert get_recalled(await matrix.prompt("store", "Do I have asthma?", new_session=True)) == []
    assert not (await call_from_model(matrix, "memory.save", {"content": "Has asthma"}, "Is asthma common?"))["ok"]


async def test_a_plan_lasts_across_sessions_until_it_is_completed(matrix, outsider):
    plan = {"title": "Move house", "steps": ["Pack", {"text": "Drive"}]}
    assert (await call_from_model(matrix, "plan.create", plan))["ok"]
    assert (await call_from_model(matrix, "plan.create", plan))["error"]["code"] == "conflict"
    updated = await call_from_model(matrix, "plan.update", {"done": [1]}, new_session=True)
    assert updated["result"]["steps"] == [{"text": "Pack", "done": True}, {"text": "Drive", "done": False}]
    assert "Move house" in matrix.model.inputs[-1].system
    assert await matrix.acting_as(outsider.user).invoke(MEMORY, "plan.active", target="store") is None

    assert (await call_from_model(matrix, "plan.complete", {}))["result"]["status"] == "completed"
    await matrix.prompt("store", "And now?", new_session=True)
    assert "Move house" not in matrix.model.inputs[-1].system


async def test_invalid_calls_from_a_user_change_nothing(matrix):
    with pytest.raises(Invalid, match="target"):
        await matrix.invoke(MEMORY, "memory.search", query="tea")
    with pytest.raises(NotFound):
        await matrix.invoke(MEMORY, "plan.complete", target="store")
    await matrix.invoke(MEMORY, "plan.create", target="store", title="Trip", steps=["Book"])
    for invalid_arguments in ({"title": "Other", "done": [2]}, {"steps": [" "]}, {"title": ""}):
        with pytest.raises(Invalid):
            await matrix.invoke(MEMORY, "plan.update", target="store", **invalid_arguments)
    assert (await matrix.invoke(MEMORY, "plan.active", target="store"))["title"] == "Trip"


async def test_a_question_asked_in_many_ways_does_not_crowd_out_its_answer(matrix):
    saved = await matrix.invoke(MEMORY, "memory.save", target="store", content="Has work at Alder, a maker of boats")
    for opening in ("So", "And", "But", "Then", "Again", "Just"):
        for question in ("where do I work?", "where is it that I work?"):
            await matrix.prompt("store", f"{opening} {question}", new_session=True)
    for day in range(12):
        await matrix.prompt("store", f"Where do I work on day{day}?", new_session=True)
    turn = await matrix.prompt("store", "Where do I work?", new_session=True)
    assert saved["id"] in [memory["id"] for memory in get_recalled(turn)]


@pytest.mark.parametrize("other_location", [{"target": "store.orders"}, {"target": "store", "profileKey": "edit"}])
async def test_a_person_cannot_save_into_the_session_of_another_actor_or_profile(matrix, other_location):
    turn = await matrix.prompt("store", "Hello")
    with pytest.raises(Conflict, match="belongs to store"):
        await matrix.invoke(MEMORY, "memory.save", content="Likes tea", sessionId=turn.session_id, **other_location)
