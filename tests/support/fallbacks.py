"""A chain of scripted models, for tests that run turns in their own process."""

from agents.testing.model import ScriptedModel


def install_fallback(monkeypatch, primary, script):
    """Make a model named `backup`, which follows `script`, the fallback of `primary`, and return it."""
    backup = ScriptedModel(script, name="backup")
    monkeypatch.setattr("agents.turns.config.get_provider_chain", lambda name: [primary, backup])
    return backup
