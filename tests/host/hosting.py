"""A copy of the host project, with Matrix added by the docs' own steps. In CI it runs from the built wheel."""

import os
import re
import shutil
import signal
import subprocess
import sys
import venv
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from tests.support.client import PASSWORD
from tests.support.postgres import Database, create_temporary_directory, exit_stack
from tests.support.programs import require_program
from tests.support.server import ROOT, build_environment
from tests.support.waiting import find_free_port, is_listening, wait_until

ADA, BOB = "ada@example.com", "bob@example.com"
NAMED_FILE = re.compile(r"```\w+\n\{?# ([\w/]+\.\w+)(?: #\})?\n(.*?)```", re.DOTALL)
SEED = f"""
for domain in ("127.0.0.1", "localhost"):
    Store.objects.create(domain=domain)
for number, email in enumerate(("{ADA}", "{BOB}"), 1):
    customer = Customer(email=email, api_key=email, is_staff=number == 2, is_superuser=number == 2)
    customer.set_password("{PASSWORD}")
    customer.save()
    Order.objects.create(number=number, customer=customer)
"""
SERVERS = {
    "runserver": "manage.py runserver --noreload 127.0.0.1:{port}",
    "daphne": "-m daphne -b 127.0.0.1 -p {port} mysite.asgi:application",
    "uvicorn": "-m uvicorn --lifespan on --port {port} mysite.asgi:application",
    "serve": "manage.py serve --port {port}",
    "gunicorn": "-m gunicorn mysite.wsgi --bind 127.0.0.1:{port} --no-control-socket",
}


@cache
def get_python_executable():
    if os.environ.get("CI") != "true":
        return sys.executable
    directory = create_temporary_directory()
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", directory, ROOT], check=True)
    venv.create(directory / "venv", with_pip=True)
    [wheel] = directory.glob("*.whl")
    extra_packages = ["gunicorn", "uvicorn", "websockets", "pytest-django", "pytest-asyncio"]
    install = ["install", "--quiet", "--constraint", ROOT / "constraints.txt", wheel, *extra_packages]
    subprocess.run([directory / "venv/bin/pip", "--disable-pip-version-check", *install], check=True)
    return directory / "venv/bin/python"


@cache
def get_migrated_host_template():
    template = exit_stack.enter_context(Database())
    host = Host(template)
    host.manage("migrate")
    host.manage("shell", "-c", SEED)
    return template


class Host:
    def __init__(self, database, **variables):
        self.database = database
        self.directory = shutil.copytree(Path(__file__).with_name("project"), create_temporary_directory() / "project")
        self.env = build_environment(DATABASE_URL=database.url, MATRIX_EMBEDDER="none", MATRIX_EXTRACT_FACTS="false")
        self.env |= variables
        self.apply_docs_page("django.md")

    def apply_docs_page(self, page):
        for name, text in NAMED_FILE.findall((ROOT / "docs" / page).read_text()):
            self.append(name, text)

    def append(self, name, text):
        with (self.directory / name).open("a") as file:
            file.write(f"\n{text}\n")

    def run(self, *arguments, check=True):
        result = subprocess.run(
            [get_python_executable(), *arguments], cwd=self.directory, env=self.env, capture_output=True, text=True
        )
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    def manage(self, *arguments, **options):
        return self.run("manage.py", *arguments, **options)

    @contextmanager
    def serve(self, server_kind):
        """Yields the site's address. "wsgi" is gunicorn and `serve`, behind nginx as the docs have it."""
        with ExitStack() as stack:
            if server_kind == "wsgi":
                ports = [stack.enter_context(self._start_server(name)) for name in ("gunicorn", "serve")]
                port = stack.enter_context(self._start_nginx(*ports))
            else:
                port = stack.enter_context(self._start_server(server_kind))
            yield f"http://127.0.0.1:{port}"

    def _start_server(self, name):
        port = find_free_port()
        return self._run_server([get_python_executable(), *SERVERS[name].format(port=port).split()], port)

    def _start_nginx(self, site_port, matrix_port):
        port, directory = find_free_port(), create_temporary_directory()
        directory.chmod(0o755)
        [locations] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/django.md").read_text(), re.DOTALL)
        locations = locations.replace(":8000;", f":{site_port};").replace(":8001;", f":{matrix_port};")
        temp_paths = "".join(
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        site = f"access_log off; {temp_paths} server {{ listen 127.0.0.1:{port}; {locations} }}"
        (directory / "nginx.conf").write_text(f"daemon off; pid pid; events {{}} http {{ {site} }}")
        return self._run_server(
            [require_program("nginx", "nginx"), "-e", "stderr", "-p", directory, "-c", "nginx.conf"], port
        )

    @contextmanager
    def _run_server(self, command, port):
        log = self.directory / f"{port}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command, cwd=self.directory, env=self.env, stdout=output, stderr=output, start_new_session=True
            )
        try:
            wait_until(lambda: is_listening(port) or process.poll() is not None)
            yield port
            process.terminate()
            process.wait(60)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            print(log.read_text(), file=sys.stderr)  # pytest shows it on failure
        assert "Traceback" not in log.read_text()
