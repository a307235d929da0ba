"""Runs the recipes of docs/deployment.md as written, but for their addresses and paths."""

import json
import re
import ssl
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from psycopg import pq

from agents.testing.model import Pause
from matrix_site.embedded.binaries import find_postgres_bin
from matrix_site.embedded.sharing import open_embedded_database
from matrix_site.environment import IS_ROOT
from tests.support.client import PASSWORD, Client
from tests.support.postgres import create_temporary_directory, execute_statement
from tests.support.programs import require_program
from tests.support.server import ROOT, Server, run_matrix
from tests.support.waiting import find_free_port, is_listening, wait_until

UNPRIVILEGED = {"user": "nobody"} if IS_ROOT else {}  # PostgreSQL and PgBouncer refuse root.


def load_docs_snippet(first_line, replacements):
    page = (ROOT / "docs/deployment.md").read_text()
    [text] = re.findall(rf"```\w+\n({re.escape(first_line)}.*?)```", page, re.DOTALL)
    for documented, here in replacements.items():
        assert documented in text
        text = text.replace(documented, str(here))
    return text


@contextmanager
def run_server(command, port, **options):
    with subprocess.Popen(command, cwd="/", **options) as process:
        try:
            wait_until(lambda: is_listening(port) or process.poll() is not None)
            assert process.poll() is None
            yield
        finally:
            process.terminate()


@pytest.fixture
def directory():
    temporary_directory = create_temporary_directory()
    temporary_directory.chmod(0o755)
    return temporary_directory


@pytest.fixture
def postgres_port(directory):
    """A server as an operator would have one: over TCP, with a password, and a role that is no superuser."""
    with open_embedded_database(directory) as cluster:
        execute_statement(cluster.url, "CREATE ROLE site LOGIN PASSWORD 'secret'; CREATE EXTENSION vector")
        execute_statement(cluster.url, "ALTER DATABASE matrix OWNER TO site")
    (cluster.data / "pg_hba.conf").write_text("host all site 127.0.0.1/32 scram-sha-256\n")
    port = find_free_port()
    command = [find_postgres_bin() / "postgres", "-D", cluster.data, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
    with run_server(command, port, **UNPRIVILEGED):
        wait_until(lambda: pq.PGconn.ping(b"host=127.0.0.1 port=%d" % port) == pq.Ping.OK)
        yield port


@pytest.fixture
def pgbouncer_url(directory, postgres_port):
    port = find_free_port()
    replacements = {
        "6432": port,
        "db.internal port=5432": f"127.0.0.1 port={postgres_port}",
        "/etc/pgbouncer": directory,
    }
    (directory / "pgbouncer.ini").write_text(load_docs_snippet("[databases]", replacements) + "unix_socket_dir =\n")
    (directory / "userlist.txt").write_text('"site" "secret"\n')
    with run_server([require_program("PgBouncer", "pgbouncer"), directory / "pgbouncer.ini"], port, **UNPRIVILEGED):
        yield f"postgres://site:secret@127.0.0.1:{port}/matrix"


@contextmanager
def nginx(directory, port, first, second):
    """Yields a TLS context that trusts it."""
    certificate = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    files = ["-keyout", directory / "privkey.pem", "-out", directory / "fullchain.pem"]
    subprocess.run([require_program("OpenSSL", "openssl"), *certificate, *files], check=True, capture_output=True)
    addresses = {":8001": f":{first.port}", ":8002": f":{second.port}", "listen 443": f"listen 127.0.0.1:{port}"}
    site = load_docs_snippet("upstream matrix", addresses | {"/etc/matrix": directory})
    temp_paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (directory / "nginx.conf").write_text(
        f"daemon off; pid pid; events {{}} http {{ access_log off; {temp_paths} {site} }}"
    )
    with run_server([require_program("nginx", "nginx"), "-e", "stderr", "-p", directory, "-c", "nginx.conf"], port):
        yield ssl.create_default_context(cafile=directory / "fullchain.pem")


def read_until_terminal_frame(socket):
    frames = []
    while not frames or frames[-1]["phase"] != "done":
        message = json.loads(socket.recv(60))
        if message["op"] == "$activity":
            frames.append(message["payload"])
    return frames


def test_two_servers_behind_nginx_and_pgbouncer(directory, pgbouncer_url, redis, model):
    port = find_free_port()
    url = f"https://127.0.0.1:{port}"
    production = {"MATRIX_PUBLIC_URL": url, "MATRIX_BEHIND_PROXY": "true", "REDIS_URL": redis.url}
    first = Server(model.environment | production | {"DATABASE_URL": pgbouncer_url})
    second = Server(first.env, beside=first)
    with ExitStack() as stack:
        for server in (first, second):
            stack.push(server.start(wait=False))  # Both find an empty database.
        for server in (first, second):
            server.wait_until_ready()
        tls = stack.enter_context(nginx(directory, port, first, second))
        assert f"{url}/setup/" in first.log
        first.run("shell", "-c", f"User.objects.create_user('ada', password='{PASSWORD}')")

        browser = Client(url, verify=tls).sign_in("ada")
        assert all(cookie.secure for cookie in browser.cookies.jar)
        assert "Strict-Transport-Security" in browser.get("/me").headers
        session = browser.prompt("One")["sessionId"]

        with browser.socket(ssl=tls) as socket:
            watch = {"id": 1, "target": "system.agents", "op": "$watch", "payload": {"sessionId": session}}
            socket.send(json.dumps(watch))
            wait_until(lambda: json.loads(socket.recv(60))["op"] == "$reply")
            for server in (first, second):  # The socket is on one of them, and hears both.
                Client(server.url, first.token("ada")).prompt("Two")
                assert read_until_terminal_frame(socket)[-1]["data"]["text"] == "OK."

        for server in (first, second):  # A rolling restart, each with a turn to finish.
            pause = Pause()
            model.follow(
                lambda model_input, pause=pause: [pause, "OK."] if "Slow" in model_input.entries[-1].content else "OK."
            )
            Client(server.url, first.token("ada")).prompt("Slow", blocking=False, sessionId="slow")
            pause.wait()
            server.process.terminate()
            wait_until(lambda server=server: not is_listening(server.port))
            assert [browser.prompt("Three", sessionId=session)["text"] for _ in range(4)] == ["OK."] * 4
            pause.release()
            assert server.process.wait(60) == 0
            server.start()
    assert "Traceback" not in first.log + second.log


def test_backup_and_restore_need_no_superuser(directory, postgres_port):
    url = f"postgres://site:secret@127.0.0.1:{postgres_port}/matrix"
    env = {"DATABASE_URL": url, "MATRIX_HOME": create_temporary_directory()}
    run_matrix("shell", "-c", "User.objects.create_user('ada')", env=env)
    run_matrix("backup", directory / "site.dump", env=env)
    execute_statement(url, "DELETE FROM auth_user")
    run_matrix("restore", directory / "site.dump", "--replace", env=env)
    assert execute_statement(url, "SELECT username FROM auth_user") == [("ada",)]
