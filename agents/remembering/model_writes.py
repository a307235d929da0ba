"""Save and forget memories for a model's tool calls."""

from agents.core.actor import Context
from agents.remembering.grounding import is_grounded, is_restatement
from conversation.db.connections import short_transaction
from conversation.errors import Forbidden, NotFound, TooMany
from conversation.models import Origin
from memory import access, revising, search, store
from memory.indexing import vectors
from memory.indexing.words import compute_digest
from memory.models import Author, Kind, Memory, State
from memory.scopes import Reader

MAX_SAVES_PER_TURN = 20


def get_own_memory(reader: Reader, memory_id: int, action: str) -> Memory:
    """Return one of the principal's own memories within `reader`'s scope, and log `action`."""
    memory = reader.get_memories().filter(pk=memory_id, principal=reader.place.principal_id).first()
    if memory is None:
        access.log_and_raise(reader, action, NotFound("There is no such memory."), [memory_id])
    access.log_access(reader, action, [memory])
    return memory


def save_memory(ctx: Context, reader: Reader, content: str, level: str, replaced_fact: Memory | None) -> Memory:
    """Save `content` as the user's fact if it is grounded in the prompt, or else as the assistant's note."""
    content = revising.validate_content(content)
    request_key = ctx.request.key if ctx.request else ""
    user_text = ctx.request.prompt if ctx.request and ctx.request.origin == Origin.PERSON else ""
    is_from_user = is_grounded(content, user_text, replaced_fact.content if replaced_fact else "")
    own_facts = Memory.objects.filter(principal=ctx.principal, kind=Kind.FACT)

    if not is_from_user and replaced_fact and replaced_fact.author != Author.ASSISTANT:
        access.log_and_raise(
            reader, "save", Forbidden("Only the user's own words can correct that fact."), [replaced_fact.pk]
        )
    # The transcript still shows what was forgotten, and a question about it would pass as grounding.
    blocking_states = [State.FORGOTTEN] if is_from_user else [State.FORGOTTEN, State.SUPERSEDED]
    if own_facts.filter(digest=compute_digest(content), state__in=blocking_states).exists():
        access.log_and_raise(reader, "save", Forbidden("That was forgotten or corrected. Do not save it again."))
    if request_key and own_facts.filter(session=ctx.session, request_key=request_key).count() >= MAX_SAVES_PER_TURN:
        raise TooMany(f"A turn may save {MAX_SAVES_PER_TURN} memories.")

    duplicate = None if replaced_fact else _find_duplicate(reader, content, level, match_restatements=not is_from_user)
    sources = [compute_digest(user_text)] if is_from_user else []
    if duplicate:
        return revising.add_fact_sources(duplicate, sources)
    author = Author.EXTRACTION if is_from_user else Author.ASSISTANT
    return store.save(
        reader.place,
        content,
        level=level,
        author=author,
        request_key=request_key,
        sources=sources,
        replaces=replaced_fact,
    )


def _find_duplicate(reader: Reader, content: str, level: str, match_restatements: bool) -> Memory | None:
    facts = reader.get_memories().filter(kind=Kind.FACT, level=level, principal=reader.place.principal_id)
    if exact_match := facts.filter(digest=compute_digest(content)).first():
        return exact_match
    if not match_restatements:
        return None
    hits = search.rank_memories(reader, content, vectors.embed_query(content), 20, skip_turns=True)
    restatement_ids = [hit.memory.pk for hit in hits if is_restatement(content, hit.memory.content)]
    return facts.filter(pk__in=restatement_ids).first()


@short_transaction()
def forget_memory(ctx: Context, reader: Reader, memory: Memory) -> list[int]:
    """Forget `memory` and return the erased ids. The request's own episode is erased too, as it may quote it."""
    if ctx.request and ctx.session:
        revising.forget_request(reader.place, ctx.request.key)
    return revising.forget(memory)
