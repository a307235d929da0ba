from types import SimpleNamespace

import pytest

from agents.core.default_actor import list_promptable_mounts


@pytest.mark.parametrize(
    ("is_assistant_promptable", "expected"), [(True, ["assistant", "accounts", "shop"]), (False, ["accounts", "shop"])]
)
def test_assistant_is_the_default_only_if_promptable(is_assistant_promptable, expected):
    promptable_by_mount = {"accounts": True, "archive": False, "assistant": is_assistant_promptable, "shop": True}
    actors = [SimpleNamespace(mount=mount, promptable=promptable) for mount, promptable in promptable_by_mount.items()]
    assert list_promptable_mounts(actors) == expected
