"""chatflow-agent: `Runner.run_async` on `OpenAIEngine`. It has no streaming."""

import asyncio
import os
from collections.abc import Iterable

import contract
import httpx
from chatflow_agent import Agent, Message, OpenAIEngine, Role, Runner, SessionStore, SQLiteSessionStore, tool
from chatflow_agent.core.memory import _get_sqlite_connection

run = contract.Run(["tool", "history", "sqlite"])
# Without `http_client`, the engine builds a client and opens a connection for every request.
client = None if os.environ.get("BENCH_DEFAULT_CLIENT") else httpx.AsyncClient(timeout=60)
engine = OpenAIEngine(base_url=run.base_url, api_key="bench", http_client=client)
agent = Agent(
    name="assistant",
    instructions=contract.INSTRUCTIONS,
    model=run.model,
    engine=engine,
    tools=[tool(f) for f in contract.TOOLS],
)
if run.workload == "sqlite":
    store = SQLiteSessionStore(os.environ["BENCH_DB"])
    with _get_sqlite_connection(store.db_path) as connection:
        contract.note_pragmas(connection)
else:
    store = SessionStore(default_max_turns=contract.HISTORY_LEN)
runner = Runner(starting_agent=agent, session_store=store, engine=engine)


async def work(turns: Iterable[int]) -> None:
    session = None
    for turn in turns:
        if run.workload == "history":
            if session is None:
                session = store.get_or_create(f"h{turn}", agent)
                session.history = [
                    Message(role=(Role.USER, Role.MODEL)[k % 2], content=contract.history_text(k))
                    for k in range(contract.HISTORY_LEN)
                ]
            response = await runner.run_async(session.session_id, contract.prompt(turn))
            session.rollback_to(contract.HISTORY_LEN)
        elif run.workload == "sqlite":
            response = await runner.run_async(f"c{contract.conversation(turn)}", contract.prompt(turn))
        else:
            response = await runner.run_async(f"t{turn}", contract.prompt(turn))
            store.delete(f"t{turn}")
        run.piece(1, response.content)


asyncio.run(run.drive(work))
