"""Encode a model input's sections and tools as session state, from which the admin rebuilds that input."""

import hashlib
from collections.abc import Sequence

import msgspec

from agents.turns.prompt.sections import Section
from agents.turns.tools import ToolOffer


def build_record_states(rendered_sections: Sequence[tuple[Section, str]], offer: ToolOffer) -> dict[str, str]:
    """Return the fixed sections, the per-turn sections and the tools, keyed by digest so that each is stored once.

    The text of memories is omitted, so that they can be forgotten. So is the time, which the ContextRecord holds
    because it differs in each turn.
    """
    fixed = [[section.name, text] for section, text in rendered_sections if not section.per_turn]
    per_turn = [
        [section.name, None if section.name == "memories" else text]
        for section, text in rendered_sections
        if section.per_turn and section.name != "time"
    ]
    tools = [["tools", offer.json]] if offer.specs else []
    values = (msgspec.json.encode(group) for group in (fixed, per_turn, tools) if group)
    return {f"context:{hashlib.sha256(value).hexdigest()[:16]}": value.decode() for value in values}
