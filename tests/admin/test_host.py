"""On a project's own AdminSite, whose users have a UUID and no `username`, under ATOMIC_REQUESTS."""

import re

from agents.testing.model import Call
from agents.testing.model_server import ModelServer
from tests.host.hosting import ADA, BOB, Host, get_migrated_host_template
from tests.support.client import Client
from tests.support.postgres import Database


def test_every_page_and_the_actions_work_on_the_hosts_site():
    script = [Call("shop_orders__refund", {"number": 1}), "Please confirm."]
    with ModelServer(script) as model, Database(get_migrated_host_template()) as database:
        host = Host(database, **model.environment)
        with host.serve("daphne") as url:
            ada, bob = Client(url).sign_in(ADA), Client(url).sign_in(BOB)
            body = {"target": "shop.orders", "prompt": "Refund it", "blocking": True}
            ada.post(f"{url}/assistant/api/v1/prompt", json=body).raise_for_status()

            visited, waiting = {}, ["/office/"]
            while waiting:
                path = waiting.pop()
                if path not in visited:
                    visited[path] = bob.get(url + path, follow_redirects=True).raise_for_status().text
                    links = re.findall(r'href="(/office/matrix_[^"?#]*/)"', visited[path])
                    waiting += [link for link in links if not re.search(r"/([2-9]|\d\d+)/", link)]  # one row of each
            assert ADA in visited["/office/matrix_conversation/session/1/change/"]
            assert "What the model was given" in visited["/office/matrix_conversation/request/1/change/"]
            assert {"/office/matrix_agents/dashboard/", "/office/matrix_agents/failedjob/"} < set(visited)
            assert not any('href="/admin/' in page for page in visited.values())

            def act(path, **fields):
                assert bob.post(f"{url}/office/{path}", data=fields).status_code == 302

            assert "Refund it" in bob.get(f"{url}/office/matrix_conversation/session/", params={"user": ADA}).text
            act("matrix_agents/dailybudget/add/", user=ADA, tokens=5, cost=0)
            act("matrix_conversation/session/", action="delete", _selected_action=1, confirmed=1)
            assert database.sql("SELECT count(*) FROM matrix_conversation_message") == [(0,)]
            [(principal,)] = database.sql("SELECT owner_id FROM matrix_memory_accessrecord GROUP BY 1")
            act("matrix_conversation/principal/", action="erase", _selected_action=principal, confirmed=1)
            assert database.sql("SELECT count(*) FROM matrix_conversation_principal") == [(1,)]
