"""Lookup of the external programs that tests need."""

import os
import shutil

import pytest


def _find_executable(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")


def require_program(display_name, *names):
    """Return the path of the first of `names` that is installed. If none is, skip the test, or fail it in CI."""
    path = next(filter(None, map(_find_executable, names)), None)
    if path is None:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test(f"{display_name} is not installed: no {names[0]} on the PATH")
    return path
