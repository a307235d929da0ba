"""Splits a memory into passages and inserts their rows."""

import re
import struct
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import msgspec

from conversation.db.connections import execute_sql
from memory.embedders import Embedding
from memory.indexing.query_features import detect_traits, extract_speaker_term
from memory.indexing.words import extract_terms
from memory.models import Author, Memory

PASSAGE_BYTES = 480  # about 128 tokens, the default embedder's input limit
OVERLAP_TOKENS = 8
ROWS_PER_INSERT = 500
MAX_PASSAGES = 400  # more than the longest memory has; of a longer prompt, only the start and end are indexed

# The layout of `Passage.card`, as `struct` codes: the ranking features of a passage, packed so that one query
# returns thousands of them as a single array. It is stored, so the field order must not change.
CARD = {
    "session": "q",
    "time": "d",
    "digest": "q",
    "speaker": "i",
    "start": "i",
    "stop": "i",
    "term_count": "h",
    "traits": "h",
}
_CARD_STRUCT = struct.Struct("<" + "".join(CARD.values()))
_TOKEN = re.compile(r"\S{1,8}(?:[!-~]{1,16})?")  # a word, or a few characters of a script without spaces

INSERT_SQL = """
    INSERT INTO matrix_memory_passage (
        memory_id, principal_id, session_id, tenant, level, mount, instance, actor_class, profile_key,
        request_key, start, stop, card, terms, embedder, dimensions, vector)
    SELECT m.id, principal_id, session_id, tenant, level, mount, instance, actor_class, profile_key,
        CASE kind WHEN 'episode' THEN request_key ELSE '' END, start, stop,
        decode(card, 'base64'), decode(terms, 'base64'), embedder, dimensions, vector
    FROM json_to_recordset(%(passages)s) AS p(
        memory bigint, start int, stop int, card text, terms text,
        embedder text, dimensions int, vector vector)
"""


def compute_spans(content: str) -> list[tuple[int, int]]:
    """Return the `(start, stop)` offsets of overlapping passages that cover `content` and fit `PASSAGE_BYTES`."""
    if len(content.encode()) <= PASSAGE_BYTES:
        return [(0, len(content))]
    tokens = [(*match.span(), len(match[0].encode()) + 1) for match in _TOKEN.finditer(content)]
    spans, first_index, byte_count = [], 0, 0
    for index, (_, _, token_bytes) in enumerate(tokens):
        if byte_count + token_bytes > PASSAGE_BYTES:
            spans.append((tokens[first_index][0], tokens[index - 1][1]))
            first_index = max(index - OVERLAP_TOKENS, (first_index + index + 1) // 2)
            byte_count = sum(token[2] for token in tokens[first_index:index])
        byte_count += token_bytes
    spans.append((tokens[first_index][0], tokens[-1][1]))
    del spans[MAX_PASSAGES // 2 : -MAX_PASSAGES // 2]
    return spans


def split_content(content: str) -> list[str]:
    """Return the text of each passage of `content`."""
    return [content[start:stop] for start, stop in compute_spans(content)]


def build_rows(memory: Memory, embeddings: Mapping[str, Embedding]) -> list[dict[str, Any]]:
    """Build the `INSERT_SQL` record of each passage of `memory`. A text missing from `embeddings` gets no vector."""
    rows = []
    speaker, timestamp = extract_speaker_term(memory.content), memory.created_at.timestamp()
    # Text written by a model is not a message of the conversation, so it is ranked without neighbours.
    session_id = (memory.session_id or 0) if memory.author == Author.USER else 0
    for start, stop in compute_spans(memory.content):
        text = memory.content[start:stop]
        terms, embedding = extract_terms(text), embeddings.get(text)
        traits = detect_traits(text)
        card = _CARD_STRUCT.pack(session_id, timestamp, memory.digest, speaker, start, stop, len(terms), traits)
        rows.append(
            {
                "memory": memory.pk,
                "start": start,
                "stop": stop,
                "card": card,
                "terms": struct.pack(f"<{len(terms)}i", *terms),
                "embedder": embedding.embedder if embedding else "",
                "dimensions": embedding.dimensions if embedding else 0,
                "vector": embedding.literal if embedding else None,
            }
        )
    return rows


def encode_rows(rows: list[dict[str, Any]]) -> str:
    """Encode `rows` as JSON, for the `passages` parameter of `INSERT_SQL`."""
    return msgspec.json.encode(rows).decode()


def insert_passages(memories: Iterable[Memory], embeddings: Mapping[str, Embedding]) -> bool:
    """Insert the passages of saved `memories`, which makes them searchable. Return whether all have a vector."""
    remaining_rows, all_embedded = (row for memory in memories for row in build_rows(memory, embeddings)), True
    while batch := list(islice(remaining_rows, ROWS_PER_INSERT)):
        execute_sql(INSERT_SQL + "JOIN matrix_memory_memory m ON m.id = p.memory", {"passages": encode_rows(batch)})
        all_embedded &= all(row["vector"] for row in batch)
    return all_embedded
