"""The response stream of `POST /v1/responses`."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count

from agents.providers.base import ModelInput
from agents.testing.model import Call, Fail, Output, Stop, Think
from agents.testing.protocols.base import (
    Exchange,
    Json,
    Refusal,
    TokenCounts,
    convert_failure,
    generate_id,
    split_arguments,
)
from agents.testing.protocols.models import get_vendor, parse_gpt_version
from agents.testing.protocols.openai_common import count_prompt, format_openai_error
from agents.testing.protocols.responses_request import encrypt_reasoning, get_items, parse_responses_request
from conversation.text import estimate_tokens


class ResponsesExchange(Exchange):
    def __init__(self, body: Json, headers: Mapping[str, str]) -> None:
        super().__init__(body, headers)
        self._id, self._created_at = generate_id("resp_"), int(time.time())
        self._sequence_numbers = count()
        self._items: list[Json] = []
        self._message_deltas: list[str] = []  # not empty while the last item is an open message

    def parse_request(self) -> ModelInput:
        return parse_responses_request(self.body)

    def format_error(self, error: Refusal) -> Json:
        return {"error": format_openai_error(error)}

    def _count_prompt(self, cache: set[str]) -> TokenCounts | None:
        if not get_vendor(self.model):
            return None
        items, instructions = get_items(self.body), self.body.get("instructions")
        if not instructions:
            return count_prompt(cache, self.body, items)
        if parse_gpt_version(self.model) < (6, 2):
            return count_prompt(cache, self.body, [{"role": "developer", "content": instructions}, *items])
        counts = count_prompt(cache, self.body, items)  # these models put `instructions` after the cached prefix
        return replace(counts, input=counts.input + estimate_tokens(instructions))

    def _encode_event(self, event: Json) -> str:
        return super()._encode_event(event | {"sequence_number": next(self._sequence_numbers)})

    def _emit_start(self) -> Iterator[Json]:
        for event_type in ("response.created", "response.in_progress"):
            yield {"type": event_type, "response": self._build_response("in_progress")}

    def _emit_output(self, output: Output) -> Iterator[Json]:
        match output:
            case str():
                yield from self._emit_text(output)
            case Think():
                yield from self._close_message("commentary")
                yield from self._emit_reasoning(output.text)
            case Call():
                yield from self._close_message("commentary")
                yield from self._emit_call(output)
            case Stop("stop"):
                yield from self._close_message("final_answer")
                yield self._build_end("completed")
            case Stop():
                yield from self._close_message("final_answer", "incomplete")
                reason = "max_output_tokens" if output.reason == "length" else output.reason
                yield self._build_end("incomplete", incomplete_details={"reason": reason})
            case Fail():
                error = format_openai_error(convert_failure(output))
                code = error["code"] or ("server_error" if output.status >= 500 else "invalid_prompt")
                yield self._build_end("failed", error={"code": code, "message": output.message}, usage=None)

    def _emit_text(self, text: str) -> Iterator[Json]:
        if not self._message_deltas:
            yield self._add_item("message", "msg_", role="assistant", status="in_progress", content=[])
            yield self._build_event("content_part.added", content_index=0, part=_build_text_part(""))
        self._message_deltas.append(text)
        yield self._build_event("output_text.delta", content_index=0, delta=text, logprobs=[])

    def _close_message(self, phase: str, status: str = "completed") -> Iterator[Json]:
        """Yield the closing events of the open message, if any. Only the next step determines `phase`."""
        if not self._message_deltas:
            return
        text, self._message_deltas = "".join(self._message_deltas), []
        yield self._build_event("output_text.done", content_index=0, text=text, logprobs=[])
        yield self._build_event("content_part.done", content_index=0, part=_build_text_part(text))
        yield self._finish_item(status=status, phase=phase, content=[_build_text_part(text)])

    def _emit_reasoning(self, text: str) -> Iterator[Json]:
        added = self._add_item("reasoning", "rs_", summary=[])
        encrypted = encrypt_reasoning(added["item"]["id"])
        yield added | {"item": added["item"] | {"encrypted_content": encrypted[:-8]}}
        summary = []
        if (self.body.get("reasoning") or {}).get("summary") or not get_vendor(self.model):
            summary = [part := {"type": "summary_text", "text": text}]
            yield self._build_event("reasoning_summary_part.added", summary_index=0, part=part | {"text": ""})
            yield self._build_event("reasoning_summary_text.delta", summary_index=0, delta=text)
            yield self._build_event("reasoning_summary_text.done", summary_index=0, text=text)
            yield self._build_event("reasoning_summary_part.done", summary_index=0, part=part)
        yield self._finish_item(summary=summary, encrypted_content=encrypted)

    def _emit_call(self, call: Call) -> Iterator[Json]:
        call_id = call.id or generate_id("call_")
        yield self._add_item(
            "function_call", "fc_", status="in_progress", call_id=call_id, name=call.name, arguments=""
        )
        for text in split_arguments(call):
            yield self._build_event("function_call_arguments.delta", delta=text)
        yield self._build_event("function_call_arguments.done", name=call.name, arguments=call.text)
        yield self._finish_item(status="completed", arguments=call.text)

    def _add_item(self, item_type: str, id_prefix: str, **fields: object) -> Json:
        self._items.append({"id": generate_id(id_prefix), "type": item_type, **fields})
        return self._build_item_event("added")

    def _finish_item(self, **fields: object) -> Json:
        self._items[-1] = self._items[-1] | fields
        return self._build_item_event("done")

    def _build_item_event(self, stage: str) -> Json:
        return {"type": f"response.output_item.{stage}", "output_index": len(self._items) - 1, "item": self._items[-1]}

    def _build_event(self, event_type: str, **fields: object) -> Json:
        position = {"item_id": self._items[-1]["id"], "output_index": len(self._items) - 1}
        return {"type": f"response.{event_type}", **position, **fields}

    def _build_end(self, status: str, **fields: object) -> Json:
        response = self._build_response(status) | {"usage": self._build_usage()} | fields
        return {"type": f"response.{status}", "response": response}

    def _build_response(self, status: str) -> Json:
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created_at,
            "model": self.model,
            "status": status,
            "output": self._items,
            "parallel_tool_calls": True,
            "tool_choice": self.body.get("tool_choice", "auto"),
            "tools": self.body.get("tools", []),
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }

    def _build_usage(self) -> Json | None:
        if not (counts := self._count_tokens()):
            return None
        return {
            "input_tokens": counts.input,
            "input_tokens_details": {"cached_tokens": counts.cache_read, "cache_write_tokens": counts.cache_write},
            "output_tokens": counts.output,
            "output_tokens_details": {"reasoning_tokens": counts.reasoning},
            "total_tokens": counts.input + counts.output,
        }


def _build_text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
