"""The examples in a release's docs run on the current code. Only their network addresses are replaced."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.postgres import Database
from tests.support.server import Server, build_environment
from tests.support.waiting import wait_until
from tests.upgrade.releases import REPOSITORY
from tests.upgrade.scripting import prompt_tool_call

# A code block whose first line is a comment with the path of the file to append it to.
FILE_BLOCK = re.compile(r"```\w+\n\{?# ([\w/]+\.\w+)(?: #\})?\n(.*?)```", re.DOTALL)


@pytest.fixture(scope="module")
def server(release, model, tmp_path_factory):
    """Serve the tutorial's actors."""
    directory = tmp_path_factory.mktemp("tutorial")
    (directory / "shop.py").write_text("\n".join(release.read_python_blocks("tutorial.md")))
    env = {"MATRIX_ACTORS": "shop", "PYTHONPATH": directory, "MATRIX_EMBEDDER": "none", "MATRIX_EXTRACT_FACTS": "false"}
    with Server(model.environment | env) as running_server:
        yield running_server


def find_block(release, page, text):
    [block] = [block for block in release.read_python_blocks(page) if text in block]
    return block


def test_the_tutorial(server):
    client = server.client("ada")

    def call_tool(tool_name, **arguments):
        return prompt_tool_call(client, "shop", tool_name, arguments)[1]

    assert call_tool("shop_orders__find", number=7)["result"] == {"item": "teapot", "total": 30}
    assert call_tool("shop_orders__find", number=9)["error"]["message"] == "There is no order 9."
    assert call_tool("shop_delivery__prompt", prompt="When?")["result"]["text"] == "OK."

    small_refund = call_tool("shop_refunds__refund", number=7, reason="chipped")
    large_refund = call_tool("shop_refunds__refund", number=8, reason="dented")
    can_decide = {approval["approvalId"]: approval["canDecide"] for approval in client.items("/approvals")}
    assert can_decide == {small_refund["approvalId"]: True, large_refund["approvalId"]: False}
    client.invoke("system.agents", "$approve", approvalId=small_refund["approvalId"], approved=True)
    wait_until(lambda: client.items("/sessions", targetKey="care"))
    assert client.invoke("shop.orders", "find", number=7)["refunded"]


def test_the_openai_client_example(release, server):
    block = find_block(release, "integrations.md", "OpenAI(").replace("http://localhost:8000", server.url)
    statements, _, last_expression = block.strip().rpartition("\n")
    namespace = {"token": server.token("ada")}
    exec(statements, namespace)
    with namespace["client"]:
        chunks = list(eval(last_expression, namespace))
    assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == "OK."


def test_the_examples_for_a_host_project(release, model, tmp_path):
    """Apply django.md and testing.md to the release's sample project, then run its tests and host_checks.py."""
    project = shutil.copytree(release.directory / "tests/host/project", tmp_path / "project")
    for path, text in FILE_BLOCK.findall(release.read_page("django.md") + release.read_page("testing.md")):
        with (project / path).open("a") as file:
            file.write(f"\n{text}\n")
    examples = {
        "client_example.py": find_block(release, "django.md", "client.prompt("),
        "memory_example.py": find_block(release, "memory.md", "reader_for("),
        "mcp_example.py": re.sub(r"https://[\w.]+", model.url, find_block(release, "integrations.md", "McpActor")),
    }
    for name, source in examples.items():
        (project / name).write_text(source)
    shutil.copy(Path(__file__).with_name("host_checks.py"), project / "test_host_checks.py")

    with Database() as database:
        env = build_environment(DATABASE_URL=database.url, PYTHONPATH=REPOSITORY, MATRIX_EXTRACT_FACTS="false")
        command = [sys.executable, "-m", "pytest", "-q", "-rp", "shop", "test_host_checks.py"]
        result = subprocess.run(command, cwd=project, env=env | model.environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "PASSED shop/test_actors.py" in result.stdout
