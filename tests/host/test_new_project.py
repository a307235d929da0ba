"""docs/django.md, pasted into the output of `startproject`."""

import re

from playwright.sync_api import expect
from psycopg.conninfo import conninfo_to_dict

from agents.testing.model import Call
from tests.host.hosting import Host
from tests.support.client import PASSWORD
from tests.support.postgres import Database
from tests.support.server import ROOT

FILE_BLOCK = re.compile(r"```\w+\n\{?# ([\w/]+\.\w+)[^\n]*\n(.*?)```", re.DOTALL)
SEED = f"Order.objects.create(number=7, customer=User.objects.create_user('ada', password='{PASSWORD}'))"


def create_project(database, directory, **variables):
    """Return a host in the empty `directory`, built by the guide's steps."""
    host = Host(database, **variables)
    host.directory = directory
    host.run("-m", "django", "startproject", "mysite", ".")
    host.manage("startapp", "shop")
    (directory / "shop/templates/shop").mkdir(parents=True)
    guide = (ROOT / "docs/django.md").read_text().partition("## In production")[0]
    for name, text in FILE_BLOCK.findall(guide):
        host.append(name, text)
    host.append("mysite/settings.py", f"DATABASES['default'] |= {get_connection_settings(database)}")
    host.append("mysite/settings.py", "MATRIX['MODEL'] = 'openai:scripted'")
    return host


def get_connection_settings(database):
    server = conninfo_to_dict(database.url)
    return {"NAME": database.name, **{key: server.get(key.lower(), "") for key in ("USER", "PASSWORD", "HOST", "PORT")}}


def test_a_new_project_chats_on_its_order_page(model, page, tmp_path, expected_errors):
    expected_errors.append("status of 404")  # the project has no favicon
    model.follow([Call("shop_orders__find", {"number": 7}), "It has shipped."])
    with Database() as database:
        host = create_project(database, tmp_path, **model.environment)
        host.manage("makemigrations", "shop")
        host.manage("migrate")
        assert "no issues" in host.manage("check").stdout
        host.manage("shell", "-c", SEED)
        with host.serve("runserver") as url:
            page.goto(f"{url}/orders/7")
            page.get_by_label("Username").fill("ada")
            page.get_by_label("Password").first.fill(PASSWORD)
            page.get_by_role("button", name="Log in").click()
            page.get_by_role("textbox").fill("Where is order 7?")
            page.get_by_role("textbox").press("Enter")
            expect(page.get_by_text("It has shipped.").first).to_be_visible()
            page.close()
    assert '"status":"shipped"' in model.inputs[-1].entries[-1].content
