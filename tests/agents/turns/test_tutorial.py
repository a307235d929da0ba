"""Run the Python code blocks of docs/tutorial.md."""

import re
from pathlib import Path

from agents.testing.model import Call
from conversation.models import Request
from tests.agents.turns.helpers import wait_until

TUTORIAL_PATH = Path(__file__).parents[3] / "docs" / "tutorial.md"


async def test_the_tutorial_code_behaves_as_documented(matrix, outsider, grant_permission):
    namespace = {"__name__": "shop"}
    exec("\n".join(re.findall(r"```python\n(.*?)```", TUTORIAL_PATH.read_text(), re.DOTALL)), namespace)

    async def call_tool(name, **arguments):
        matrix.model.follow([Call(name, arguments), *["OK."] * 3])
        return (await matrix.prompt("shop", "Help")).calls[0]

    assert (await call_tool("shop_orders__find", number=7))["result"]["item"] == "teapot"
    assert (await call_tool("shop_orders__find", number=9))["error"]["message"] == "There is no order 9."
    assert (await call_tool("shop_delivery__prompt", prompt="When?"))["result"]["text"] == "OK."
    assert "Parcels take three days." in matrix.model.inputs[-2].system

    small_refund = await call_tool("shop_refunds__refund", number=7, reason="chipped")
    large_refund = await call_tool("shop_refunds__refund", number=8, reason="dented")
    matrix.model.follow(lambda model_input: "Sorry.")
    await matrix.ended(await matrix.decide(small_refund["approvalId"]))
    assert [order.get("refunded") for order in namespace["ORDERS"].values()] == [True, None]
    await grant_permission(outsider, "change_approval")
    await matrix.ended(await matrix.acting_as(outsider.user).decide(large_refund["approvalId"]))
    assert namespace["ORDERS"][8]["refunded"]

    await matrix.run_jobs()
    await wait_until(lambda: Request.objects.filter(session__target_key="care", status="done").count() == 2)
