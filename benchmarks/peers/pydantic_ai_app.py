"""pydantic-ai behind a minimal FastAPI stream. As in its chat example, a turn's new messages are one row."""

import json
import os
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import FastAPI, Form
from fastapi.responses import StreamingResponse
from psycopg_pool import AsyncConnectionPool
from pydantic_ai import Agent, ModelMessagesTypeAdapter
from pydantic_ai.models.openai import OpenAIChatModel

agent = Agent(OpenAIChatModel("bench"), instructions=os.environ["SYSTEM_PROMPT"])
pool = AsyncConnectionPool(os.environ["DATABASE_URL"], max_size=20, kwargs={"autocommit": True}, open=False)


@asynccontextmanager
async def lifespan(app):
    async with pool:
        async with pool.connection() as connection:
            await connection.execute(
                "CREATE TABLE turns (session text, id bigserial, messages bytea, PRIMARY KEY (session, id))"
            )
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/agents/bench/runs")
async def run_agent(message: Annotated[str, Form()], session_id: Annotated[str, Form()]):
    """Run one turn, stream its text as server-sent events, and store its messages."""

    async def stream_events():
        async with pool.connection() as connection:
            cursor = await connection.execute(
                "SELECT messages FROM turns WHERE session = %s ORDER BY id", [session_id], binary=True
            )
            rows = await cursor.fetchall()
        history = [stored_message for (row,) in rows for stored_message in ModelMessagesTypeAdapter.validate_json(row)]
        async with agent.run_stream(message, message_history=history) as result:
            # The default debounce would delay the first token by 100 ms.
            async for text in result.stream_text(delta=True, debounce_by=None):
                yield f"data: {json.dumps({'event': 'RunContent', 'content': text})}\n\n"
        async with pool.connection() as connection:
            await connection.execute(
                "INSERT INTO turns (session, messages) VALUES (%s, %s)", [session_id, result.new_messages_json()]
            )

    return StreamingResponse(stream_events(), media_type="text/event-stream")
