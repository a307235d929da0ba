"""The core contract: prompting an actor, resuming a session, and the contents of the model's input."""

import asyncio
import logging

import pytest

from agents.actors import Actor, Profile, Skill, op
from agents.testing.model import Call, Fail, Pause, Think
from conversation.db.connections import run_in_db
from conversation.frames import TERMINAL_PHASES
from conversation.models import Request, Session, SessionState
from memory.models import AccessRecord, Passage
from tests.agents.turns.helpers import (
    AGENTS_MOUNT,
    assert_raises_code,
    count_rows,
    get_input_messages,
    get_tool_names,
    wait_until,
)

MEMORY_MOUNT = "system.agents.memory"


@pytest.fixture
def helper_actor():
    class Helper(Actor):
        mount = "pkg.helper"
        purpose = "Helps with packages."
        system_prompt = "Be brief."
        promptable = True
        emits = ("helped",)
        skills = (Skill("wrap", "Wrap it well.", ["weigh"]), Skill("address", "Address it."))

        @op(read_only=True)
        def weigh(self, ctx) -> int:
            return 3

        @op
        async def note(self, ctx, text: str) -> None:
            self.state["note"] = text
            await self.emit("helped", {"text": text})

    return Helper


class TestActorSessions:
    async def test_frames_carry_the_session_trace_and_span(self, matrix, plain_actor, owner):
        turn = await matrix.prompt("plain", "Hi", session_id="s", trace_id="t", request_id="r")
        frame_dicts = [frame.to_dict() for frame in turn.frames]
        expected_fields = {
            "requestId": "r",
            "sessionId": "s",
            "traceId": "t",
            "source": "plain",
            "principalId": str(owner.pk),
        }
        assert all(frame.items() >= expected_fields.items() for frame in frame_dicts)
        assert len({frame["spanId"] for frame in frame_dicts}) == 1
        assert all(1e12 < frame["ts"] < 1e13 for frame in frame_dicts)

    @pytest.mark.parametrize("payload", [{}, {"prompt": ""}, {"prompt": " \n"}, {"prompt": 7}, {"prompt": None}])
    async def test_a_prompt_is_a_string(self, matrix, plain_actor, payload):
        with assert_raises_code("invalid") as exc_info:
            await matrix.invoke("plain", "$prompt", **payload)
        assert exc_info.value.message.startswith("prompt:")
        assert await count_rows(Session) == 0

    async def test_the_trampoline_generates_a_request_id_and_a_trace_id(self, matrix, plain_actor):
        results = [await matrix.invoke("plain", "$prompt", prompt="Hi") for _ in range(2)]
        assert len({result[name] for result in results for name in ("requestId", "traceId")}) == 4

    async def test_the_trampoline_forwards_a_snapshot_to_the_llm_endpoint(self, matrix, helper_actor, owner):
        class Endpoint(Actor):
            mount = "custom.llm"
            is_prompt_router = True
            provides = ("llm-endpoint",)

            async def on_prompt(self, ctx, forwarded):
                return {"to": forwarded, "principal": ctx.principal}

        result = await matrix.invoke(
            "pkg.helper", "$prompt", prompt="Hi", sessionId="s", activityTo=["pkg.helper"], principalId="someone"
        )
        assert (result["to"].prompt.session_id, result["to"].prompt.activity_to) == ("s", ["pkg.helper"])
        assert result["principal"] == owner
        assert result["to"].snapshot.items() >= {
            "mount": "pkg.helper", "accepts": ["note", "weigh"], "emits": ["helped"], "skills": ["address", "wrap"],
        }.items()  # fmt: skip

    async def test_blocking_returns_the_result_and_otherwise_acceptance(self, matrix, plain_actor):
        matrix.model.follow(["First.", [pause := Pause(), "Second."]])
        blocking = await matrix.invoke("plain", "$prompt", prompt="Hi", blocking=True)
        assert (blocking["phase"], blocking["text"]) == ("done", "First.")
        accepted = await matrix.invoke("plain", "$prompt", prompt="Hi")
        assert accepted["ok"] and accepted["accepted"] and "text" not in accepted
        pause.release()
        assert (await matrix.ended(accepted["requestId"])).text == "Second."

    async def test_an_override_logs_an_error_and_the_trampoline_runs_anyway(self, matrix, caplog):
        class Overrider(Actor):
            mount = "overrider"

            async def on_prompt(self, ctx, forwarded):
                return {"text": "mine"}

        assert [record.levelno for record in caplog.records if "Overrider" in record.message] == [logging.ERROR]
        assert (await matrix.prompt("overrider", "Hi")).text == "OK."

    async def test_a_prompt_router_handles_prompts_itself(self, matrix):
        class Router(Actor):
            mount = "router"
            is_prompt_router = True

            async def on_prompt(self, ctx, forwarded):
                return {"text": forwarded.prompt.prompt.upper()}

        assert await matrix.invoke("router", "$prompt", prompt="hi") == {"text": "HI"}

    async def test_all_ten_phases_and_four_kinds_occur(self, matrix, helper_actor):
        matrix.model.follow([[Think("Hmm."), Call("pkg_helper__weigh")], "3 kg.", Fail(), pause := Pause()])
        done, failed = [await matrix.prompt("pkg.helper", "Weigh it") for _ in range(2)]
        request_id = await matrix.send("pkg.helper", "Again")
        await pause.reached()
        await matrix.invoke(AGENTS_MOUNT, "$cancel", requestId=request_id)
        cancelled = await matrix.ended(request_id)
        assert done.phases == [
            "accepted", "started", "thinking", "output", "tool-start", "tool-result", "token", "output", "done",
        ]  # fmt: skip
        assert {done.phase, failed.phase, cancelled.phase} == TERMINAL_PHASES
        assert {frame.kind for frame in done.frames + failed.frames} == {"prompt", "llm", "tool", "system"}

    async def test_every_mount_in_activity_to_gets_the_frames(self, matrix, plain_actor):
        received_frames = {"one": [], "two": []}

        class One(Actor):
            mount = "one"

            def on_activity(self, frame):
                received_frames["one"].append(frame)

            @op
            def ask(self, ctx) -> str:
                payload = {"prompt": "Do it", "activityTo": [self.mount, "two", "plain"], "sessionId": "abc"}
                return self.send_to("plain", "$prompt", payload)["requestId"]

        class Two(Actor):
            mount = "two"

            async def on_activity(self, frame):
                received_frames["two"].append(frame)

        turn = await matrix.ended(await matrix.invoke("one", "ask"))
        await wait_until(lambda: all(frames and frames[-1].is_terminal for frames in received_frames.values()))
        assert received_frames == {"one": turn.frames, "two": turn.frames}

    async def test_the_same_session_id_continues_and_an_agent_without_one_starts_fresh(self, matrix):
        class Asker(Actor):
            mount = "asker"

            @op
            async def prompt_three_times(self, ctx) -> None:
                await self.invoke_agent("one", session_id="s", blocking=True)
                await self.invoke_agent("two", session_id="s", blocking=True)
                await self.invoke_agent("three", blocking=True)

        await matrix.invoke("asker", "prompt_three_times")
        assert get_input_messages(matrix.model.inputs[1]) == [("user", "one"), ("assistant", "OK."), ("user", "two")]
        assert get_input_messages(matrix.model.inputs[2]) == [("user", "three")]

    async def test_ids_form_the_causal_tree(self, matrix, helper_actor):
        matrix.model.follow([Call("pkg_helper__weigh"), "3 kg.", "Yes."])
        first = await matrix.prompt("pkg.helper", "Weigh it", trace_id="A")
        await matrix.prompt("pkg.helper", "Sure?", trace_id="A")
        trace = await matrix.invoke(AGENTS_MOUNT, "$traceQuery", traceId="A")
        first_span, second_span = trace["spans"]
        [tool] = first_span["children"]
        assert (tool["target"], tool["op"], tool["parentSpanId"]) == ("pkg.helper", "weigh", first_span["spanId"])
        assert second_span["children"] == []
        assert trace["frames"][: len(first.frames)] == [frame.to_dict() for frame in first.frames]

    async def test_dispatch_records_the_begin_and_end_of_each_op(self, matrix):
        class Clerk(Actor):
            mount = "clerk"

            @op
            async def look(self, ctx) -> list:
                return await self.records()

        await matrix.invoke("clerk", "look")
        running, ended = await matrix.invoke("clerk", "look")
        assert (running["ended_at"], ended["outcome"]) == (None, "ok")
        assert ended["began_at"] < ended["ended_at"]

    async def test_promptable_adds_memory_and_plans(self, matrix, plain_actor, helper_actor):
        await matrix.prompt("plain", "Hi")
        await matrix.prompt("pkg.helper", "Hi")
        without_memory, with_memory = map(get_tool_names, matrix.model.inputs)
        assert without_memory == {"repl"}
        assert {"system_agents_memory__memory_search", "system_agents_memory__plan_create"} <= with_memory


class TestResumeSession:
    async def test_the_most_recently_active_session_of_the_target_and_profile_resumes(self, matrix, plain_actor):
        for session_id in ("a", "b", "a"):
            await matrix.prompt("plain", "Hi", session_id=session_id)
        await matrix.prompt("plain", "Hi", session_id="c", profile_key="explain")
        assert (await matrix.prompt("plain", "Hi")).session_id == "a"
        assert (await matrix.prompt("plain", "Hi", profile_key="explain")).session_id == "c"

    async def test_another_target_or_profile_creates_a_session(self, matrix, plain_actor):
        turns = [
            await matrix.prompt("plain", "Hi"),
            await matrix.prompt("system.registry", "Hi"),
            await matrix.prompt("plain", "Hi", profile_key="explain"),
            await matrix.prompt("plain", "Hi", new_session=True),
        ]
        assert len({turn.session_id for turn in turns}) == 4

    async def test_after_a_delete_the_next_most_recent_resumes_and_then_a_fresh_one(self, matrix, plain_actor):
        for session_id in ("old", "new"):
            await matrix.prompt("plain", "Hi", session_id=session_id)
        await matrix.invoke(AGENTS_MOUNT, "$sessionDelete", sessionId="new")
        assert (await matrix.prompt("plain", "Hi")).session_id == "old"
        await matrix.invoke(AGENTS_MOUNT, "$sessionDelete", sessionId="old")
        assert (await matrix.prompt("plain", "Hi")).session_id not in ("old", "new")
        assert get_input_messages(matrix.model.inputs[-1]) == [("user", "Hi")]

    async def test_the_session_list_is_sorted_by_last_activity(self, matrix, plain_actor):
        for session_id in ("a", "b", "c", "a"):
            await matrix.prompt("system.registry", "Hi", session_id=session_id)
        await matrix.prompt("plain", "Hi")
        sessions = await matrix.invoke(AGENTS_MOUNT, "$sessionList", targetKey="system.registry")
        assert [session["sessionId"] for session in sessions] == ["a", "c", "b"]

    async def test_messages_repl_state_and_snapshot_are_restored_and_the_system_prompt_is_fresh(
        self, matrix, helper_actor
    ):
        await matrix.invoke("pkg.helper", "note", text="at the start")
        matrix.model.follow([Call("repl", {"source": "(def x 41)"}), "Set.", Call("repl", {"source": "(+ x 1)"}), "42"])
        await matrix.prompt("pkg.helper", "Define x")
        await matrix.invoke("pkg.helper", "note", text="later")
        helper_actor.system_prompt = "Be expansive."
        assert (await matrix.prompt("pkg.helper", "Add one")).calls[0]["result"] == 42
        model_input = matrix.model.inputs[-1]
        assert "at the start" in model_input.system and "later" not in model_input.system
        assert "Be expansive." in model_input.system
        assert get_input_messages(model_input)[0] == ("user", "Define x")
        assert await count_rows(SessionState, key__in=["snapshot", "repl_state"]) == 2

    async def test_two_first_prompts_at_once_share_one_session_and_run_in_order(self, matrix, plain_actor):
        request_ids = await asyncio.gather(matrix.send("plain", "one"), matrix.send("plain", "two"))
        for request_id in request_ids:
            await matrix.ended(request_id)
        first, second = await run_in_db(list, Request.objects.order_by("id").values_list("prompt", flat=True))
        assert await count_rows(Session) == 1
        assert get_input_messages(matrix.model.inputs[1]) == [("user", first), ("assistant", "OK."), ("user", second)]


class TestShortTermContext:
    async def test_the_sections_come_in_the_fixed_order(self, matrix, helper_actor):
        helper_actor.profiles = (Profile("watch", system_prompt="You are the watch.", recent_events=True),)
        await matrix.invoke(MEMORY_MOUNT, "memory.save", target="pkg.helper", content="The parcel is fragile.")
        await matrix.invoke(MEMORY_MOUNT, "plan.create", target="pkg.helper", title="Ship the vase", steps=["Pad it"])
        await matrix.invoke("pkg.helper", "note", text="a recent event")
        await matrix.prompt("pkg.helper", "Is the parcel fragile?")
        system = matrix.model.inputs[0].system
        parts = ["You are the watch.", "Be brief.", "Address it.", "Wrap it well.", "Helps with packages.",
                 "The parcel is fragile.", "Ship the vase"]  # fmt: skip
        offsets = [*map(system.index, parts), system.rindex("a recent event")]
        assert offsets == sorted(offsets)

    async def test_without_a_profile_prompt_one_is_built_from_the_purpose(self, matrix, helper_actor):
        await matrix.prompt("pkg.helper", "Hi")
        assert "Helps with packages." in matrix.model.inputs[0].system.partition("Be brief.")[0]

    async def test_only_monitor_includes_recent_events(self, matrix, helper_actor):
        helper_actor.snapshot_state = lambda self: {}
        await matrix.invoke("pkg.helper", "note", text="a recent event")
        for key in ("default", "explain", "monitor", "propose", "edit"):
            await matrix.prompt("pkg.helper", "Hi", profile_key=key)
            assert ("a recent event" in matrix.model.inputs[-1].system) == (key == "monitor")

    async def test_a_turn_gets_the_ten_best_memories(self, matrix, helper_actor):
        for number in range(12):
            await matrix.invoke(
                MEMORY_MOUNT, "memory.save", target="pkg.helper", content=f"Parcel {number} goes to bay {number}."
            )
        turn = await matrix.prompt("pkg.helper", "Where does each parcel go?")
        assert len(turn.frames[1].data["memories"]) == matrix.model.inputs[0].system.count("goes to bay") == 10

    @pytest.mark.parametrize(
        ("scope", "expected"),
        [
            ("none", set()),
            ("session", {"here"}),
            ("instance", {"here", "mount"}),
            ("actor", {"here", "mount"}),
            ("subtree", {"here", "mount", "below"}),
            ("profile", {"here", "mount", "far"}),
        ],
    )
    async def test_the_profile_picks_the_scope(self, matrix, helper_actor, scope, expected):
        helper_actor.profiles = (Profile("scoped", memory_scope=scope),)
        type("Below", (Actor,), {"mount": "pkg.helper.below", "promptable": True})
        type("Far", (Actor,), {"mount": "far", "promptable": True, "profiles": helper_actor.profiles})
        await matrix.prompt("pkg.helper", "Hi", session_id="s")
        locations = {
            "here": {"target": "pkg.helper", "sessionId": "s"},
            "mount": {"target": "pkg.helper"},
            "below": {"target": "pkg.helper.below"},
            "far": {"target": "far"},
        }
        for name, location in locations.items():
            await matrix.invoke(MEMORY_MOUNT, "memory.save", content=f"The parcel is marked-{name}.", **location)
        await matrix.prompt("pkg.helper", "How is the parcel marked?", session_id="s")
        assert {name for name in locations if f"marked-{name}" in matrix.model.inputs[-1].system} == expected
        assert await count_rows(AccessRecord) == len(expected & {"below", "far"})

    async def test_plans_and_embeddings_are_kept_after_the_session_is_deleted(self, matrix, helper_actor):
        await matrix.invoke(MEMORY_MOUNT, "memory.save", target="pkg.helper", content="The parcel is fragile.")
        await matrix.invoke(MEMORY_MOUNT, "plan.create", target="pkg.helper", title="Ship the vase", steps=["Pad it"])
        stored_passages = await run_in_db(list, Passage.objects.values())
        for _ in range(2):
            turn = await matrix.prompt("pkg.helper", "Hi", new_session=True)
            assert "Ship the vase" in matrix.model.inputs[-1].system
            await matrix.invoke(AGENTS_MOUNT, "$sessionDelete", sessionId=turn.session_id)
        assert await run_in_db(list, Passage.objects.values()) == stored_passages
        await matrix.invoke(MEMORY_MOUNT, "plan.complete", target="pkg.helper")
        await matrix.prompt("pkg.helper", "Hi")
        assert "Ship the vase" not in matrix.model.inputs[-1].system
