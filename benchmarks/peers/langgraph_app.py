"""LangGraph's `create_agent` with its PostgreSQL checkpointer, behind a minimal FastAPI stream."""

import json
import os
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import FastAPI, Form
from fastapi.responses import StreamingResponse
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool


@asynccontextmanager
async def lifespan(app):
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(os.environ["DATABASE_URL"], max_size=20, kwargs=options, open=False) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        model = ChatOpenAI(model="bench", use_responses_api=False)
        app.state.agent = create_agent(model, system_prompt=os.environ["SYSTEM_PROMPT"], checkpointer=saver)
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/agents/bench/runs")
async def run_agent(message: Annotated[str, Form()], session_id: Annotated[str, Form()]):
    """Run one turn, and stream its text as server-sent events."""

    async def stream_events():
        agent_input = {"messages": [{"role": "user", "content": message}]}
        config = {"configurable": {"thread_id": session_id}}
        async for chunk, _ in app.state.agent.astream(agent_input, config, stream_mode="messages"):
            if chunk.content:
                yield f"data: {json.dumps({'event': 'RunContent', 'content': chunk.content})}\n\n"

    return StreamingResponse(stream_events(), media_type="text/event-stream")
