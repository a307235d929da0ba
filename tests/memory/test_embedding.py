"""Background embedding, changes of embedder, and embedder failures."""

import asyncio
from traceback import format_exception

import pytest
from aiohttp import web

from agents.testing.model_server import LoopbackServer
from conversation.errors import Invalid, Unavailable
from memory import embedders, embedding, store, tasks
from memory.embedders.remote import RemoteEmbedder
from memory.indexing import vectors
from memory.models import Passage
from memory.retrieval import candidates, shortlist
from memory.scopes import Reader
from tests.memory.support import (
    HashingEmbedder,
    SameSizeEmbedder,
    SmallerEmbedder,
    get_queued_task_names,
    save_contents,
    search_contents,
    use_embedder,
)
from tests.support.waiting import wait_until

NOTES = ["I like tea", "I own a bicycle", "I live in Oslo"]


def is_every_note_found(location):
    return [search_contents(location, note.split()[-1])[0] for note in NOTES] == NOTES


@pytest.mark.parametrize("new_embedder", [SameSizeEmbedder, SmallerEmbedder])
def test_search_works_while_passages_are_embedded_with_a_new_embedder(location, settings, new_embedder, monkeypatch):
    monkeypatch.setattr(embedding, "BATCH_SIZE", 2)
    save_contents(location, NOTES)
    use_embedder(settings, new_embedder)
    assert is_every_note_found(location)
    assert get_queued_task_names() == ["matrix.memory.embed"]
    assert embedding.progress().waiting == 3

    last_id = embedding.embed_pending_passages(timeout_seconds=0)
    assert embedding.progress().waiting == 1
    assert is_every_note_found(location)
    assert embedding.embed_pending_passages(last_id) is None
    assert set(Passage.objects.values_list("embedder", "dimensions")) == {
        (embedders.get_embedder().name, new_embedder.size)
    }


def test_vectors_of_different_models_are_never_compared(location, settings):

    save_contents(location, NOTES)
    use_embedder(settings, SameSizeEmbedder)
    store.save(location, "I play chess")
    passages, _ = shortlist.fetch_candidates(
        candidates.Query(Reader(location), [], vectors.embed_query("I play chess"), 10)
    )
    assert [f"{similarity:.2f}" for similarity in passages.similarity] == ["nan", "nan", "nan", "1.00"]


def test_the_same_name_with_another_size_counts_as_another_model(location):
    save_contents(location, NOTES)
    embedders.get_embedder().size = 8
    assert is_every_note_found(location)
    embedding.embed_pending_passages()
    assert set(Passage.objects.values_list("dimensions", flat=True)) == {8}


def test_a_failure_on_the_second_of_three_loses_nothing_and_is_retried_visibly(location):
    embedders.get_embedder().fail_on = "bicycle"
    memories = save_contents(location, NOTES)
    assert is_every_note_found(location)
    assert get_queued_task_names() == ["matrix.memory.embed"]

    tasks.embed_passages()
    progress = embedding.progress()
    assert (progress.waiting, progress.failed) == (1, 1)
    assert "refused" in progress.last_failure
    assert [embedding.is_embedded(memory) for memory in memories] == [True, False, True]
    assert is_every_note_found(location)

    embedders.get_embedder().fail_on = None
    tasks.embed_passages()
    assert (embedding.progress().waiting, embedding.progress().failed) == (0, 0)


def test_the_job_fails_and_schedules_a_retry_while_the_embedder_is_down(location):
    embedders.get_embedder().fail_on = ""
    save_contents(location, NOTES)
    with pytest.raises(ConnectionError):
        tasks.embed_passages()
    assert "matrix.memory.sweep" in get_queued_task_names()


@pytest.mark.parametrize("invalid_vectors", [[[0.0, 0.0]], [[float("nan"), 1.0]], [[1.0], [1.0]]])
def test_unusable_vectors_are_not_stored(location, monkeypatch, invalid_vectors):
    monkeypatch.setattr(HashingEmbedder, "vectors", lambda *_, **__: invalid_vectors)
    store.save(location, "I like tea")
    assert Passage.objects.get().vector is None


class Endpoint(LoopbackServer):
    hangs = False
    error_status = 0

    def __init__(self):
        self.calls = []

    async def handle(self, request):
        body = await request.json()
        self.calls.append((request.path, request.headers["Authorization"], body["model"]))
        if self.hangs:
            await asyncio.Event().wait()
        if self.error_status:
            return web.json_response(
                {"error": f"No good: {request.headers['Authorization'][7:]}"}, status=self.error_status
            )
        embeddings = HashingEmbedder("remote").vectors(body["input"], query=False)
        return web.json_response(
            {"data": [{"index": n, "embedding": vector} for n, vector in enumerate(embeddings)][::-1]}
        )


@pytest.fixture
def endpoint(settings, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-openai")
    with Endpoint() as server:
        use_embedder(settings, "openai:small", EMBEDDER_URL=f"{server.url}/v1")
        embedders.prepare_embedder()
        yield server


def test_an_openai_compatible_endpoint(location, endpoint):
    save_contents(location, NOTES)
    assert embedding.progress().waiting == 0
    assert is_every_note_found(location)
    assert set(endpoint.calls) == {("/v1/embeddings", "Bearer unused", "small")}


@pytest.mark.parametrize("status", [400, 401])
def test_the_embedders_key_reaches_no_log_or_row(location, endpoint, settings, caplog, status):
    use_embedder(settings, "openai:small", EMBEDDER_URL=f"{endpoint.url}/v1", EMBEDDER_KEY="hush-hush-hush\r")
    endpoint.error_status = status
    save_contents(location, NOTES)
    with pytest.raises(Unavailable, match=f"answered {status}") as raised:
        embedding.embed_pending_passages()
    assert endpoint.calls[-1][1] == "Bearer hush-hush-hush"
    assert str(status) in embedding.progress().last_failure
    assert "hush" not in caplog.text + embedding.progress().last_failure + "".join(format_exception(raised.value))


async def test_a_hanging_embedder_times_out_once_and_fails_no_turn(matrix, endpoint, monkeypatch):
    monkeypatch.setattr(RemoteEmbedder, "timeout_seconds", 0.5)
    endpoint.hangs = True
    await matrix.prompt("assistant", "My dog is called Biscuit")
    turn = await matrix.prompt("assistant", "What is my dog called?", new_session=True)
    assert turn.phase == "done"
    assert "Biscuit" in matrix.model.inputs[-1].system
    assert len(endpoint.calls) <= 2  # the first query and one probe

    endpoint.hangs = False
    monkeypatch.setattr(vectors, "PROBE_INTERVAL_SECONDS", 0.1)
    embedders.get_embedder().next_probe_at = 1
    assert await asyncio.to_thread(wait_until, lambda: vectors.embed_query("Back again"))


def test_an_invalid_embedder_error_names_the_setting(settings, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    for name, error in (("openai:small", Invalid), ("no-such-model", Unavailable)):
        use_embedder(settings, name)
        with pytest.raises(error, match="MATRIX_EMBEDDER"):
            embedders.prepare_embedder()
