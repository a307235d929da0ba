import pytest

from agents.testing.model_server import ModelServer
from tests.upgrade.releases import RELEASED_COMMITS, extract_release
from tests.upgrade.scripting import generate_reply


@pytest.fixture(scope="module", params=RELEASED_COMMITS)
def release(request, tmp_path_factory):
    return extract_release(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def model():
    with ModelServer(generate_reply) as model_server:
        yield model_server
