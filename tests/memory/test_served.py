"""The background jobs, run by a real server's own worker."""

import json

from agents.remembering.extraction import INSTRUCTIONS
from agents.testing.model_server import ModelServer
from tests.support.server import Server
from tests.support.waiting import wait_until


def build_reply(model_input):
    if model_input.system != INSTRUCTIONS:
        return "Noted."
    return json.dumps({"facts": [{"message": 1, "fact": "Is allergic to peanuts"}]})


def test_facts_are_extracted_and_a_new_embedder_takes_over_after_a_restart():
    with ModelServer(build_reply) as model:
        env = model.environment | {"MATRIX_EXTRACT_FACTS": "true", "MATRIX_EMBEDDER": "none"}
        with Server(env) as server:
            ada = server.client("ada")

            def get_top_content(query):
                hits = ada.post("/memories/search", json={"target": "assistant", "query": query}).json()["items"]
                return hits[0]["content"]

            ada.prompt("I am allergic to peanuts")
            assert wait_until(lambda: ada.items("/memories", kind="fact"))[0]["content"] == "Is allergic to peanuts"
            ada.post("/memories", json={"target": "assistant", "content": "Drives a Volvo"}).raise_for_status()

            server.env["MATRIX_EMBEDDER"] = "local"
            server.restart()
            assert get_top_content("Volvo") == "Drives a Volvo"
            wait_until(lambda: get_top_content("Volvo") and ada.get("/memories/progress").json()["embedded"] == 3, 120)
            assert "peanuts" in get_top_content("Which foods must I avoid?")
