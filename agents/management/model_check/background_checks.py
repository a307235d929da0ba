"""Check the background jobs that call a model: fact extraction and the rolling summary."""

from agents.management.model_check.probe import Probe
from agents.management.model_check.results import Result, Status, quote_text
from agents.remembering.extraction import build_extraction_input, parse_findings
from agents.remembering.grounding import is_grounded
from agents.turns.summaries import MAX_SUMMARY_TOKENS, build_summary_input, describe_entry
from conversation.entries import Entry, ToolCall, ToolResult
from conversation.text import BYTES_PER_TOKEN, truncate_text
from memory.conf import MemorySettings

USER_MESSAGES = {1: "I live in Porto.", 2: "What time is it?", 3: "My dog is called Biscuit."}
KNOWN_FACTS = {7: "The user works as a nurse."}
EXPECTED_FACT_TERMS = ("Porto", "Biscuit")
EXTRACTION_FIX = "Name a larger model in MATRIX_EXTRACTION_MODEL, or set MATRIX_EXTRACT_FACTS to false."

EARLIER_SUMMARY = "The user, Ingrid, ordered a desk."
NEW_ENTRIES = (
    Entry("user", "My desk arrived with a broken leg. It is order 815."),
    Entry.from_parts("assistant", [ToolCall("call_1", "find_order", '{"number": 815}')]),
    Entry.from_parts("tool", [ToolResult("call_1", '{"status": "delivered", "replaceable": true}')]),
    Entry("assistant", "I am sorry about that. Would you like a refund or a replacement?"),
    Entry("user", "A replacement, please. Send it to my office in Bergen."),
    Entry("assistant", "A replacement will go to your office."),
)
EXPECTED_SUMMARY_TERMS = ("Ingrid", "815", "Bergen")


async def check_extraction(probe: Probe) -> Result:
    """Check that the model lists the facts in a user's messages, in a form that parses and is grounded."""
    if probe.provider.is_starter:
        return Result(Status.SKIP, "The starter model is not used for fact extraction.")
    if not MemorySettings.load().extract_facts:
        return Result(Status.SKIP, "MATRIX_EXTRACT_FACTS is false.")
    call = await probe.call_model(build_extraction_input(USER_MESSAGES.values(), KNOWN_FACTS))
    if not (findings := parse_findings(call.text)):
        return Result(Status.FAIL, f"The reply has no readable facts: {quote_text(call.text)}", EXTRACTION_FIX)
    facts = [finding.fact for finding in findings if is_grounded(finding.fact, USER_MESSAGES.get(finding.message, ""))]
    observation = f"{len(facts)} of {len(findings)} facts are grounded in the message that they cite"
    if missing_terms := _list_missing_terms(" ".join(facts), EXPECTED_FACT_TERMS):
        return Result(Status.FAIL, f"{observation}, and none has {' or '.join(missing_terms)}.", EXTRACTION_FIX)
    return Result(Status.PASS, f"{observation}: {quote_text(' '.join(facts))}")


async def check_summary(probe: Probe) -> Result:
    """Check that the model merges new messages into an earlier summary, and keeps the names and numbers of both."""
    if probe.provider.is_starter:
        return Result(Status.SKIP, "The starter model is not used for summaries.")
    summary_tokens = min(MAX_SUMMARY_TOKENS, probe.provider.context_tokens // 12)
    max_bytes = summary_tokens * BYTES_PER_TOKEN
    messages_text = "\n".join(describe_entry(entry, max_bytes) for entry in NEW_ENTRIES)
    call = await probe.call_model(build_summary_input(EARLIER_SUMMARY, messages_text, summary_tokens))
    summary = truncate_text(call.text, max_bytes)
    if missing_terms := _list_missing_terms(summary, EXPECTED_SUMMARY_TERMS):
        fix = 'Use a larger model, or raise "context_tokens" in MATRIX_MODEL_OPTIONS so that fewer sessions need one.'
        return Result(Status.FAIL, f"The summary lacks {', '.join(missing_terms)}: {quote_text(summary)}", fix)
    return Result(Status.PASS, f"{len(summary.split())} words, which keep {', '.join(EXPECTED_SUMMARY_TERMS)}.")


def _list_missing_terms(text: str, terms: tuple[str, ...]) -> list[str]:
    return [term for term in terms if term.casefold() not in text.casefold()]
