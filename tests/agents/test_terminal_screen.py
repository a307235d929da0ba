"""How the terminal chat prints a turn's frames."""

import io

from django.core.management.base import OutputWrapper

from agents.management.terminal.screen import Screen
from agents.testing.model import Fail
from tests.support.fallbacks import install_fallback


async def test_a_fallback_and_retracted_text_are_noted_between_the_text(matrix, monkeypatch):
    matrix.model.follow([Fail()])
    install_fallback(monkeypatch, matrix.model, ["Let me think.</think>Yes."])
    screen = Screen(OutputWrapper(output := io.StringIO()), use_color=False)
    for frame in (await matrix.prompt("assistant", "Shipped?")).frames:
        screen.print_frame(frame)
    assert output.getvalue().splitlines() == [
        "scripted is unavailable, so backup answers.",
        "Let me",
        "The text above was the model's reasoning. Its reply follows.",
        "Yes.",
        "",
    ]
