"""Each misconfiguration is named, with its fix. Those of start-up and the database run in the host project."""

import secrets
import sys

import pytest
from django.core import checks

from agents.actors import Actor, Profile, Skill, Trigger, op
from agents.core.ops import collect_ops
from agents.mcp import McpActor
from tests.agents.turns.conftest import isolated_registry, override_matrix_settings  # noqa: F401
from tests.host.hosting import Host
from tests.support.postgres import Database, execute_statement, get_server_url

# ruff: noqa: F811

HEAVY = "{'openai', 'anthropic', 'fastembed', 'numpy', 'mcp', 'huggingface_hub', 'opentelemetry.sdk', 'prompt_toolkit'}"


def run_matrix_checks():
    messages = checks.run_checks(tags=["matrix"])
    assert all(message.hint for message in messages)
    return {message.id.removeprefix("matrix."): f"{message.msg} {message.hint}" for message in messages}


def test_the_documented_project_passes_without_a_heavy_import(host):
    code = "import sys; from django.core.management import call_command; call_command('check', databases=['default']);"
    output = host.manage("shell", "-v", "0", "-c", f"{code} print({HEAVY} & set(sys.modules))").stdout
    assert output == "System check identified no issues (0 silenced).\nset()\n"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ('INSTALLED_APPS.remove("conversation")', "needs the apps ['conversation']. Add them to INSTALLED_APPS"),
        ('MATRIX["TURNS_PER_USER"] = -1', "MATRIX_TURNS_PER_USER: Input should be greater than or equal to 0"),
        ('MATRIX["TENANT"] = "shop.nothing"', "MATRIX_TENANT: Invalid python path"),
        ('MATRIX["MCP_SERVERS"] = {"files": {}}', "MATRIX_MCP_SERVERS.files: give either `url`"),
        (
            'DATABASES["default"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}',
            "Matrix needs PostgreSQL, not SQLite",
        ),
        ('DATABASES["default"]["OPTIONS"] = {}', "matrix.W010) The database has no pool"),
        ('DATABASES["default"]["OPTIONS"]["pool"] = True', "A pool of 4 connections"),
    ],
)
def test_settings_that_a_project_starts_with(host, change, words):
    host.append("mysite/settings.py", change)
    assert words in host.manage("check", check=False).stderr


def test_openai_agents_is_named_before_its_files_break_ours(host):
    (record := host.directory / "openai_agents-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: openai-agents\nVersion: 1.0\n")
    assert "pip uninstall openai-agents" in host.manage("check", check=False).stderr


@pytest.mark.parametrize("name", ["conversation", "memory"])
def test_a_project_package_that_hides_ours_is_named(host, name):
    (host.directory / name).mkdir()
    (host.directory / name / "__init__.py").touch()
    assert f"hides Matrix's own package `{name}`" in host.manage("check", check=False).stderr


@pytest.mark.parametrize(
    ("login_url", "is_reported"), [("/nowhere/", True), ("no-such-name", True), ("https://sso.example/", False)]
)
def test_a_missing_sign_in_page_is_named(settings, login_url, is_reported):
    settings.LOGIN_URL = login_url
    assert ("W006" in run_matrix_checks()) == is_reported


def test_migrate_names_a_missing_right_to_create_pgvector_and_works_once_it_exists():
    role = f"test_matrix_{secrets.token_hex(4)}"
    execute_statement(get_server_url(), f"CREATE ROLE {role}")
    try:
        with Database() as database:
            database.sql(f"ALTER DATABASE {database.name} OWNER TO {role}")
            host = Host(database, PGOPTIONS=f"-c role={role}")
            assert f"The role {role} may not create" in host.manage("migrate", check=False).stderr
            Host(database).manage("check", "--database", "default")
            assert database.sql("SELECT FROM pg_extension WHERE extname = 'vector'") == []
            database.sql("CREATE EXTENSION vector")
            host.manage("migrate")
    finally:
        execute_statement(get_server_url(), f"DROP ROLE {role}")


def test_the_standalone_site_has_no_problem():
    assert run_matrix_checks() == {}


@pytest.mark.parametrize(
    ("values", "code", "words"),
    [
        ({"MODLE": "local"}, "E004", "Did you mean MODEL?"),
        ({"STANDALONE": False}, "E005", "Set MATRIX_MODEL"),
        ({"MODEL": "gpt-5"}, "E005", "openai:<name>"),
        ({"FEATURES": ["openai"]}, "W004", '"tokens"'),
    ],
)
def test_matrix_settings(override_matrix_settings, values, code, words):
    override_matrix_settings(**values)
    assert list(run_matrix_checks()) == [code] and words in run_matrix_checks()[code]


def test_a_missing_extra(override_matrix_settings, monkeypatch):
    override_matrix_settings(FEATURES=["mcp", "tokens"])
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert "django-matrix-agents[mcp]" in run_matrix_checks()["E006"]


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("ASGI_APPLICATION", None, "W002"),
        ("ASGI_APPLICATION", "django.core.asgi.application", "W002"),
        ("USE_TZ", False, "W005"),
        ("ROOT_URLCONF", "django.contrib.auth.urls", "W001"),
    ],
)
def test_wiring(settings, name, value, code):
    setattr(settings, name, value)
    assert list(run_matrix_checks()) == [code]


class Opaque:
    pass


def without_ctx(self, number: int): ...
def opaque(self, ctx, thing: Opaque): ...
def unresolved(self, ctx, thing: Missing): ...  # noqa: F821
def unnamed(self, ctx, **things): ...


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"regime": "lax"}, "E020", "explore, focused, strict"),
        ({"memory_scope": "user"}, "E020", "memory_scope cannot be 'user'"),
        ({"profiles": [Profile("mine", tools="some")]}, "E020", "mine's tools"),
        ({"uses": "shop"}, "E020", "Make it a list"),
        ({"profiles": ["explian"]}, "W020", "explain"),
        ({"uses": ["nowhere"]}, "E021", "'nowhere'"),
        ({"skills": [Skill("refunds", "Refund.", ["refund"])]}, "E022", "'refund'"),
        ({"prompt_triggers": [Trigger("Go", cron="0 9 * * mon", user="ada")]}, "E023", "promptable = True"),
        ({"promptable": True, "prompt_triggers": [Trigger("Go", cron="daily", user="ada")]}, "E024", "'daily'"),
        ({"promptable": True, "prompt_triggers": [Trigger("Go", event="paid")]}, "W021", "'paid'"),
        ({"act": op(without_ctx)}, "E025", "def without_ctx(self, ctx, ...)"),
        ({"act": op(opaque)}, "E026", "Opaque"),
        ({"act": op(unresolved)}, "E026", "Missing"),
        ({"act": op(unnamed)}, "E026", "need names"),
    ],
)
def test_declarations(fields, code, words):
    type("Faulty", (Actor,), {"mount": "faulty", **fields})
    assert list(run_matrix_checks()) == [code] and words in run_matrix_checks()[code]


def test_annotations_may_name_what_is_imported_only_for_type_checking():
    def costly(ctx: Context, amount: int) -> Verdict: ...  # noqa: F821
    def refund(self, ctx: "Context", amount: "int") -> Receipt: ...  # noqa: F821, UP037

    actor = type("Typed", (Actor,), {"mount": "typed", "refund": op(approval=costly)(refund)})
    assert run_matrix_checks() == {}
    assert collect_ops(actor)["refund"].validate({"amount": "3"}) == {"amount": 3}


def test_an_mcp_actor_without_a_server():
    type("Faulty", (McpActor,), {"mount": "faulty"})
    assert "McpServer" in run_matrix_checks()["E021"]
