"""A real server's start and end, on the embedded database where that matters."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from agents.testing.model import Call, Pause
from matrix_site.embedded.cluster import Cluster
from tests.support.server import Server
from tests.support.waiting import is_listening, wait_until


@pytest.fixture
def embedded(model, tmp_path):
    with Server(model.environment | {"DATABASE_URL": "", "MATRIX_HOME": tmp_path / "my data"}) as server:
        yield server


def test_ctrl_c_leaves_no_process(embedded):
    assert embedded.client("ada").prompt("Hi")["text"] == "OK."
    family = psutil.Process(embedded.process.pid).children(recursive=True)
    assert "postgres" in {process.name() for process in family}
    os.killpg(embedded.process.pid, signal.SIGINT)
    assert embedded.process.wait(60) == 0
    assert not [process for process in family if process.is_running()]
    assert "Traceback" not in embedded.log


def test_a_conversation_outlives_kill_9_of_the_server_and_of_the_database(embedded):
    client, cluster = embedded.client("ada"), Cluster(embedded.home)
    session = client.prompt("One")["sessionId"]
    embedded.kill()
    embedded.start()
    client.prompt("Two")

    os.kill(cluster.get_pid(), signal.SIGKILL)
    wait_until(lambda: "Starting it again" in embedded.log and client.get(f"{embedded.url}/healthz").is_success)
    client.prompt("Three")
    contents = [message["content"] for message in client.items(f"/sessions/{session}/messages")]
    assert contents == ["One", "OK.", "Two", "OK.", "Three", "OK."]
    embedded.stop()
    assert not cluster.is_running()


def test_sigterm_closes_the_port_and_lets_a_turn_finish(server, model):
    model.follow(lambda model_input: ["Half ", pause, "done."])
    pause = Pause()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(server.client("ada").prompt, "Hi")
        pause.wait()
        server.process.terminate()
        wait_until(lambda: not is_listening(server.port))
        pause.release()
        assert (answer.result()["phase"], answer.result()["text"]) == ("done", "Half done.")
    assert server.process.wait(60) == 0


def test_a_second_signal_stops_the_wait(model):
    pause = Pause()
    model.follow([[pause]])
    with Server(model.environment | {"MATRIX_GRACE_SECONDS": 1000}) as server:
        server.client("ada").prompt("Hi", blocking=False)
        pause.wait()
        server.process.terminate()
        wait_until(lambda: not is_listening(server.port))
        assert server.stop() == 0


def test_a_sync_op_does_not_keep_the_process_past_its_grace(model, tmp_path):
    ledger = tmp_path / "ledger"
    env = {"MATRIX_GRACE_SECONDS": 0.1, "MATRIX_ACTORS": "benchmarks.chaos.actors", "CHAOS_LEDGER": ledger}
    model.follow([Call("chaos_desk__act", {"mark": "begun", "seconds": 1000})])
    with Server(model.environment | env) as server:
        server.client("ada").prompt("Hi", "chaos.desk", blocking=False)
        wait_until(ledger.exists)
        assert server.stop() == 0
        assert server.database.sql("SELECT error_code FROM matrix_conversation_request") == [("interrupted",)]


def test_exiting_with_a_running_sync_op_stops_the_embedded_database(model, tmp_path):
    ledger = tmp_path / "ledger"
    env = {"MATRIX_GRACE_SECONDS": 0.1, "MATRIX_ACTORS": "benchmarks.chaos.actors", "CHAOS_LEDGER": ledger}
    model.follow([Call("chaos_desk__act", {"mark": "begun", "seconds": 1000})])
    with Server(model.environment | env | {"DATABASE_URL": "", "MATRIX_HOME": tmp_path / "home"}) as server:
        server.client("ada").prompt("Hi", "chaos.desk", blocking=False)
        wait_until(ledger.exists)
        assert server.stop() == 0
        assert "Exiting with 1 sync call(s) still running." in server.log
        assert not Cluster(server.home).is_running()


@pytest.mark.parametrize("call", [("assistant", "$prompt", '{"prompt": "Hi"}'), ("desk", "ask")])
def test_a_command_runs_its_turn_itself_when_the_only_worker_has_just_died(model, call):
    with Server(model.environment | {"MATRIX_ACTORS": "tests.site.actors"}, command="worker") as worker:
        worker.create_user("ada")
        worker.kill()
        assert "OK." in worker.run("invoke", *call, "--user", "ada").stdout


def test_a_worker_runs_the_turns_of_a_command(model):
    with Server(model.environment, command="worker") as worker:
        worker.create_user("ada")
        worker.env = worker.env | {"OPENAI_BASE_URL": f"{worker.url}/nothing-listens-here"}
        assert "OK." in worker.run("invoke", "assistant", "$prompt", '{"prompt": "Hi"}', "--user", "ada").stdout
        assert worker.stop() == 0


def test_a_token_call_skips_the_middleware_and_ignores_cookies(server):
    browser = server.client()
    server.create_user("ada")
    browser.sign_in("ada")
    assert "Content-Security-Policy" in browser.get("/me").raise_for_status().headers
    assert browser.get("/me", headers={"Authorization": "Bearer wrong"}).status_code == 401

    answer = server.client("ada").get("/me").raise_for_status()
    assert "Content-Security-Policy" not in answer.headers
    assert answer.headers["X-Content-Type-Options"] == "nosniff"


def test_an_unknown_host_name_is_refused_except_by_the_health_check(server):
    client, host = server.client(), {"Host": "elsewhere.example"}
    assert client.get(f"{server.url}/accounts/login/", headers=host).status_code == 400
    assert client.get(f"{server.url}/healthz", headers=host).status_code == 200


def test_the_access_log_leaves_out_query_strings(model):
    with Server(model.environment, arguments=["--access-log"]) as server:
        server.client().get("/sessions", params={"q": "private words"})
        wait_until(lambda: "GET /api/v1/sessions 401" in server.log)
        assert "private" not in server.log
