"""A fast embedder with fault injection, and helpers that save and search."""

import random
import re

from conversation.db.connections import execute_sql, run_in_db
from conversation.models import Session
from memory import embedders, search, store
from memory.scopes import MemoryLocation, Reader


class HashingEmbedder(embedders.Embedder):
    """Sums a seeded random vector per word, so that texts with common words are similar."""

    size = 48
    fail_on = None  # fail any batch with a text that contains this; "" fails all

    def vectors(self, texts, *, query):
        if self.fail_on is not None and any(self.fail_on in text for text in texts):
            raise ConnectionError("The embedder refused.")
        return [self._compute_vector(text) for text in texts]

    def _compute_vector(self, text):
        generators = [random.Random(f"{self.name} {word}") for word in re.findall(r"\w+", text.lower()) or [text]]
        return [sum(generator.gauss() for generator in generators) for _ in range(self.size)]


class SameSizeEmbedder(HashingEmbedder):
    pass


class SmallerEmbedder(HashingEmbedder):
    size = 16


def use_embedder(settings, embedder, **overrides):
    name = embedder if isinstance(embedder, str) else f"python:{__name__}.{embedder.__name__}"
    settings.MATRIX = {**settings.MATRIX, "EMBEDDER": name, **overrides}


def get_or_create_session(principal, key="chat", mount="assistant"):
    return Session.objects.get_or_create(principal=principal, key=key, target_key=mount)[0]


def build_location(principal, mount="assistant", **fields):
    return MemoryLocation.from_principal(principal, mount, **fields)


def save_contents(location, contents):
    return [saved.memory for saved in store.save_many([store.Draft(location, content) for content in contents])]


def search_contents(location, query, limit=10, scope="actor"):
    return [hit.memory.content for hit in search.search(Reader(location, (scope,)), query, limit)]


def get_queued_task_names():
    return [
        name for (name,) in execute_sql("SELECT task_name FROM procrastinate_jobs WHERE status = 'todo' ORDER BY id")
    ]


async def run_jobs(matrix):
    """Run the queued jobs immediately, then the jobs that they enqueue."""
    for _ in range(2):
        await run_in_db(execute_sql, "UPDATE procrastinate_jobs SET scheduled_at = NULL WHERE status = 'todo'")
        await matrix.run_jobs()
