"""Agno's own server, AgentOS, on its asynchronous PostgreSQL storage."""

import os

from agno.agent import Agent
from agno.db.postgres import AsyncPostgresDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS

agent = Agent(
    id="bench",
    model=OpenAIChat(id="bench"),
    db=AsyncPostgresDb(db_url=os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:", 1)),
    instructions=os.environ["SYSTEM_PROMPT"],
    add_history_to_context=True,
    num_history_runs=10_000,  # the default is the last three
    telemetry=False,
)
app = AgentOS(agents=[agent], telemetry=False).get_app()
