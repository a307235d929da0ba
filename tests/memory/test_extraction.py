"""Background extraction of facts from episodes."""

import json

import pytest

from agents.remembering import extraction, facts
from agents.testing.model import Fail, Stop
from conversation.db.connections import run_in_db
from conversation.entries import Usage
from conversation.usage import get_usage_today, record_usage
from memory import revising
from memory.models import Memory
from tests.memory.support import get_queued_task_names, run_jobs, save_contents, search_contents


class Extractor:
    """A model script: replies to turns with a hallucination, and to extraction with `build_reply(payload)`."""

    def __init__(self, matrix):
        self.matrix, self.payloads, self.build_reply = matrix, [], lambda payload: []
        matrix.model.follow(self)

    def __call__(self, model_input):
        if model_input.system != extraction.INSTRUCTIONS:
            return "I recall that you own a yacht."
        self.payloads.append(json.loads(model_input.entries[0].content))
        reply = self.build_reply(self.payloads[-1])
        if isinstance(reply, list):
            return [f"```json\n{json.dumps({'facts': reply})}\n```", Usage(7000, 30)]
        return reply

    async def prompt_and_extract(self, prompt, fact, replaces=""):
        def build_reply(payload):
            replaced = next((known["id"] for known in payload["known"] if known["fact"] == replaces), None)
            return [{"message": len(payload["said"]), "fact": fact, "replaces": replaced}]

        self.build_reply = build_reply
        turn = await self.matrix.prompt("assistant", prompt, new_session=True)
        await run_jobs(self.matrix)
        return turn


@pytest.fixture
def extractor(matrix):
    return Extractor(matrix)


def load_current_facts():
    return run_in_db(lambda: list(Memory.objects.filter(kind="fact", state="current").order_by("pk")))


async def test_a_correction_is_current_and_the_old_fact_is_history(extractor, matrix, owner, location):
    await extractor.prompt_and_extract("I work at Alder", "Works at Alder")
    turn = await extractor.prompt_and_extract("I now work at Birch", "Works at Birch", replaces="Works at Alder")
    [fact] = await load_current_facts()
    assert (fact.request_key, fact.session_key, fact.author) == (turn.request_id, turn.session_id, "extraction")
    assert [version.content for version in await run_in_db(revising.history, fact)] == [
        "Works at Birch",
        "Works at Alder",
    ]
    assert (await run_in_db(get_usage_today, owner.pk)).input_tokens >= 14_000

    await matrix.prompt("assistant", "Where do I work?", new_session=True)
    system = matrix.model.inputs[-1].system
    assert system.index("Works at Birch") < system.index("I work at Alder")
    assert "since corrected" in system and "Works at Alder" not in system


async def test_a_correction_within_one_batch(extractor, matrix):
    extractor.build_reply = lambda payload: [
        {"message": 1, "fact": "Works at Alder"},
        {"message": 2, "fact": "Works at Birch", "corrects": 1},
    ]
    for prompt in ("I work at Alder", "Sorry, I work at Birch"):
        await matrix.prompt("assistant", prompt)
    assert await run_in_db(get_queued_task_names) == ["matrix.memory.extract"]
    await run_jobs(matrix)
    assert [fact.content for fact in await load_current_facts()] == ["Works at Birch"]
    assert len(extractor.payloads) == 1


async def test_among_many_facts_the_model_is_shown_the_one_that_matters(extractor, location, monkeypatch):
    monkeypatch.setattr(facts, "KNOWN_FACTS", 5)
    await run_in_db(save_contents, location, ["Works at Alder", *(f"Owns stamp {n}" for n in range(20))])
    await extractor.prompt_and_extract("I now work at Birch", "Works at Birch", replaces="Works at Alder")
    assert len(extractor.payloads[0]["known"]) == 5
    assert "Works at Alder" not in await run_in_db(search_contents, location, "Alder")


async def test_a_hallucination_is_never_sent_for_extraction_or_stored(extractor):
    for _ in range(3):
        await extractor.prompt_and_extract("Tell me about me", "The user owns a yacht")
    assert await load_current_facts() == []
    assert len(extractor.payloads) == 3 and "yacht" not in json.dumps(extractor.payloads)


async def test_duplicates_merge_and_what_is_forgotten_is_not_extracted_again(extractor, location):
    await extractor.prompt_and_extract("I have asthma", "Has asthma")
    await extractor.prompt_and_extract("My asthma is back", "has asthma.")
    [fact] = await load_current_facts()
    await run_in_db(revising.forget, fact)
    assert await run_in_db(search_contents, location, "asthma") == []
    await extractor.prompt_and_extract("Is asthma common?", "Has asthma")
    assert await load_current_facts() == []


async def test_an_episode_forgotten_during_the_call_gives_no_fact(matrix, owner):
    await matrix.prompt("assistant", "I have asthma")
    episodes = await run_in_db(facts.load_next_episodes, owner.pk, 1000)
    await run_in_db(revising.forget, episodes[0])
    await run_in_db(facts.store_findings, episodes, [], [facts.Finding(message=1, fact="Has asthma")])
    assert await load_current_facts() == []


async def test_a_failed_call_is_retried_and_an_unparsable_reply_is_not(extractor, matrix):
    await matrix.prompt("assistant", "I have a cat")
    for reply, pending_count in ((Fail(), 1), ("I cannot help with that {", 0)):
        extractor.build_reply = lambda payload, reply=reply: reply
        await run_in_db(extraction.schedule_pending_extractions, 0)
        await run_jobs(matrix)
        assert await run_in_db(facts.get_pending_episodes().count) == pending_count


async def test_extraction_is_deferred_while_the_daily_budget_is_spent(extractor, matrix, owner, settings):
    settings.MATRIX = {**settings.MATRIX, "DAILY_TOKENS": 100_000}
    await matrix.prompt("assistant", "I have a cat")
    await run_in_db(record_usage, owner.pk, Usage(100_000))
    await run_jobs(matrix)
    assert (extractor.payloads, await run_in_db(facts.get_pending_episodes().count)) == ([], 1)


@pytest.mark.parametrize("starter", [True, False])
async def test_nothing_is_extracted_with_a_starter_model_or_when_disabled(extractor, matrix, settings, starter):
    matrix.model.is_starter = starter
    settings.MATRIX = {**settings.MATRIX, "EXTRACT_FACTS": starter}
    await extractor.prompt_and_extract("I have a cat", "Has a cat")
    assert (extractor.payloads, await run_in_db(Memory.objects.count)) == ([], 1)


async def test_an_extraction_that_was_cut_off_is_retried_in_smaller_batches(extractor, matrix):
    for city in ("Bremen", "Porto"):
        await matrix.prompt("assistant", f"I own a flat in {city}.")
    extractor.build_reply = lambda payload: Stop("length")
    await run_jobs(matrix)
    assert await run_in_db(facts.get_pending_episodes().count) == 2

    extractor.build_reply = lambda payload: (
        Stop("length") if len(payload["said"]) > 1 else [{"message": 1, "fact": payload["said"][0]["text"]}]
    )
    await run_in_db(extraction.schedule_pending_extractions, 0)
    await run_jobs(matrix)
    assert [fact.content for fact in await load_current_facts()] == [
        "I own a flat in Bremen.",
        "I own a flat in Porto.",
    ]
