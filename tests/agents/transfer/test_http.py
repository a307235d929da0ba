"""The import and export endpoints of the HTTP API."""

import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from agents.testing.model_server import ModelServer
from tests.agents.transfer.helpers import build_gpt_chat, build_zip
from tests.support.server import Server


@pytest.fixture(scope="module")
def model():
    with ModelServer() as model_server:
        yield model_server


@pytest.fixture(scope="module")
def server(model):
    with Server(model.environment | {"MATRIX_EMBEDDER": "none", "MATRIX_EXTRACT_FACTS": "false"}) as running_server:
        yield running_server


def upload_file(client, content):
    response = client.post("/import", files={"file": ("export.zip", content)}).raise_for_status()
    return [json.loads(line) for line in response.text.splitlines()]


def test_an_uploaded_chat_can_be_continued_recalled_and_exported(server, model):
    ada = server.client("ada")
    *progress, report = upload_file(
        ada, build_zip({"conversations.json": [build_gpt_chat("My kettle is copper.", "Lovely.")]})
    )
    assert {step["phase"] for step in progress} == {"checking", "importing"}
    assert progress[-1]["done"] == progress[-1]["total"]
    assert report["added"] == {"sessions": 1, "messages": 2, "memories": 1, "plans": 0}

    [session] = ada.items("/sessions")
    assert ada.prompt("Go on.", sessionId=session["sessionId"])["phase"] == "done"
    assert "Lovely." in json.dumps(model.bodies[-1])
    ada.prompt("What is my kettle made of?", newSession=True)
    assert "My kettle is copper." in json.dumps(model.bodies[-1])

    download = ada.get("/export").raise_for_status()
    assert download.headers["Content-Disposition"].startswith("attachment")
    assert download.text == server.run("export", "--user", "ada").stdout
    bo = server.client("bo")
    assert upload_file(bo, download.content)[-1]["skipped"] == []
    assert bo.items("/sessions") == ada.items("/sessions")
    assert bo.prompt("And on.", sessionId=session["sessionId"])["phase"] == "done"


def test_invalid_uploads_and_anonymous_exports_are_rejected(server):
    ada = server.client("ada")
    assert "export.zip, line 1" in upload_file(ada, b'[{"mapping": ')[-1]["error"]["message"]
    assert ada.post("/import").status_code == 400
    assert ada.post("/import?target=nowhere", files={"file": ("a", b"[]")}).status_code == 404
    assert server.client().get("/export").status_code == 401


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("multipart/form-data; boundary=b", b"--b\r\n" + b"a header with no end " * 100),
        ("multipart/form-data", b"no boundary"),
        ("application/x-www-form-urlencoded; charset=latin-1", b"file=1"),
    ],
    ids=["header", "boundary", "charset"],
)
def test_a_malformed_form_returns_400(server, request, content_type, body):
    username = f"malformed-{request.node.callspec.id}"
    server.create_user(username)
    # With cookie authentication, the CSRF check parses the form before the view does.
    for caller in (server.client("ada"), server.client().sign_in(username)):
        response = caller.post("/import", content=body, headers={"Content-Type": content_type})
        assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid")


def test_uploads_are_forbidden_unless_the_import_feature_is_enabled(owner, client, settings):
    settings.MATRIX = {**settings.MATRIX, "FEATURES": ["tokens"]}
    client.force_login(owner.user)
    response = client.post("/api/v1/import", {"file": SimpleUploadedFile("a.json", b'["Hello"]')})
    assert (response.status_code, owner.memories.count()) == (403, 0)
