"""Select the tools for a model request. When they do not all fit, the model finds the rest by search."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from threading import Lock
from typing import Any

from agents.providers.base import MAX_TOOLS, SchemaAdapter, ToolSpec
from agents.turns.tools import Toolbox, ToolOffer, estimate_spec_tokens
from conversation.text import truncate_text
from memory.indexing.words import extract_terms

SEARCH_OP = "$searchTools"
SEARCH_SPEC = ToolSpec(
    "search_tools",
    "Find more tools. Many are available that are not listed here, so search before you conclude that you cannot"
    " do something. The tools that match become callable.",
    {
        "type": "object",
        "properties": {"query": {"type": "string", "description": "Keywords for the task, or a tool's name."}},
        "required": ["query"],
    },
)
MAX_MATCHES = 8
MAX_QUERY_CHARACTERS = 1000
MATCH_DESCRIPTION_BYTES = 300
NAME_WEIGHT = 3  # a term in a tool's name counts this many times one in its description

_CAMEL_BOUNDARY = re.compile("(?<=[a-z])(?=[A-Z])")


class ToolSelector:
    """One turn's choice of tools. A tool that is not on offer can still be called by its name."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._matched_names: list[str] = []  # names; the best match of the latest search comes first
        self._lock = Lock()  # searches run on other threads
        self.offers_search = False

    def select_tools(self, adapt_schema: SchemaAdapter, max_tokens: int) -> ToolOffer:
        """Return every tool if all fit `max_tokens`. Otherwise the first ones, the search tool and what it found."""
        full_offer = self._toolbox.get_offer(adapt_schema)
        if len(full_offer.specs) <= MAX_TOOLS and full_offer.tokens <= max_tokens:
            return full_offer
        self.offers_search = True
        # Half is left for what a search finds, so that the start of the list stays the same and stays cached.
        leading = list(_take_fitting(full_offer.specs, max_tokens // 2, MAX_TOOLS // 2))
        leading_names = {spec.name for spec in leading}
        other_specs = {spec.name: spec for spec in full_offer.specs if spec.name not in leading_names}
        matched_specs = [other_specs[name] for name in self._matched_names if name in other_specs]
        # The best match is offered whatever its size.
        matched_specs = [*matched_specs[:1], *_take_fitting(matched_specs[1:], max_tokens // 2, MAX_TOOLS // 2 - 2)]
        return ToolOffer.from_specs([SEARCH_SPEC, *leading, *matched_specs])

    def search_tools(self, query: str) -> dict[str, Any]:
        """Add the tools that match `query` to later offers, and return the search tool's result."""
        matches = _rank_tools(self._toolbox, query[:MAX_QUERY_CHARACTERS])[:MAX_MATCHES]
        with self._lock:
            self._matched_names = list(dict.fromkeys([*matches, *self._matched_names]))
        if not matches:
            tool_counts = Counter(tool.target for tool in self._toolbox.by_name.values())
            return {"tools": [], "hint": "Nothing matched. Try other words.", "toolCountsByActor": dict(tool_counts)}
        descriptions = {
            name: truncate_text(self._toolbox.by_name[name].description, MATCH_DESCRIPTION_BYTES) for name in matches
        }
        return {"tools": [{"name": name, "description": text} for name, text in descriptions.items()]}


def _take_fitting(specs: Iterable[ToolSpec], max_tokens: int, max_count: int) -> Iterator[ToolSpec]:
    for spec in specs:
        if max_count <= 0:
            return
        if (tokens := estimate_spec_tokens(spec)) <= max_tokens:
            max_tokens, max_count = max_tokens - tokens, max_count - 1
            yield spec


@lru_cache(maxsize=64)
def _index_tools(toolbox: Toolbox) -> dict[int, dict[str, int]]:
    """Return, for each term, its weight in each tool that has it, by the tool's name."""
    index: dict[int, dict[str, int]] = {}
    for name, tool in toolbox.by_name.items():
        for weight, text in ((1, tool.description), (NAME_WEIGHT, f"{tool.target} {tool.op}")):
            for term in _extract_term_hashes(text):
                index.setdefault(term, {})[name] = weight
    return index


def _extract_term_hashes(text: str) -> set[int]:
    """Return the terms of `text`, with identifiers such as `list_openIssues` split into words."""
    return set(extract_terms(_CAMEL_BOUNDARY.sub(" ", text).replace("_", " ")))


def _rank_tools(toolbox: Toolbox, query: str) -> list[str]:
    """Return the names of the tools that match `query`: exact names first, then by the rarity of shared terms."""
    scores: defaultdict[str, float] = defaultdict(float)
    for weights in filter(None, map(_index_tools(toolbox).get, _extract_term_hashes(query))):
        for name, weight in weights.items():
            scores[name] += weight * math.log(1 + len(toolbox.by_name) / len(weights))
    words = set(query.replace(",", " ").split())
    for name, tool in toolbox.by_name.items():
        if name in words or tool.op == query.strip():
            scores[name] = math.inf
    return sorted(scores, key=lambda name: (-scores[name], name))
