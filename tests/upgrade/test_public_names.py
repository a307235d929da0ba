"""Every Python name that a release's docs show still resolves."""

import pkgutil

import pytest

PUBLIC_NAMES = {
    "agents.actors": "Actor op Context Profile Budget Skill Trigger ActivityFrame",
    "agents.actors:Actor": "send_to invoke_agent emit records on_prompt",
    "agents.admin": "register",
    "agents.asgi": "with_matrix",
    "agents.client": "prompt invoke",
    "agents.mcp": "McpActor McpServer",
    "agents.remembering.readers": "reader_for",
    "agents.retention": "erase",
    "agents.signals": "turn_finished approval_requested approval_decided",
    "agents.testing.fixtures": "matrix model matrix_user",
    "agents.testing.frames": "assert_complete phases tool_calls",
    "agents.testing.model": "ScriptedModel Call Think Usage Pause Sleep Fail Stop",
    "agents.testing.model:Pause": "reached wait release",
    "agents.testing.model:ScriptedModel": "follow installed",
    "agents.testing.model_server": "ModelServer",
    "agents.testing.model_server:ModelServer": "environment",
    "agents.urls": "urlpatterns",
    "conversation.errors": (
        "MatrixError Invalid Unauthenticated Forbidden NotFound Conflict TooLarge TooMany Internal Unavailable"
        " OutcomeUnknown"
    ),
    "conversation.principals": "principal_for",
    "matrix_site.settings": "MATRIX INSTALLED_APPS",
    "memory.embedders": "Embedder",
    "memory.embedders:Embedder": "vectors",
    "memory.embedding": "progress",
    "memory.plans": "create active update complete",
    "memory.revising": "edit history forget",
    "memory.search": "search",
    "memory.store": "save save_many Draft",
}


@pytest.mark.parametrize(("owner_path", "names"), PUBLIC_NAMES.items(), ids=PUBLIC_NAMES)
def test_public_names_resolve(owner_path, names):
    owner = pkgutil.resolve_name(owner_path)
    assert [name for name in names.split() if not hasattr(owner, name)] == []


async def test_the_matrix_fixture_has_its_documented_methods(matrix):
    names = ["prompt", "send", "ended", "invoke", "decide", "run_jobs", "acting_as"]
    assert [name for name in names if not hasattr(matrix, name)] == []
