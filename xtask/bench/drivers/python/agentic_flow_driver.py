"""ds-agentic-flow: a flow under `Runner`, on openai-agents with Chat Completions and no tracing."""

import asyncio
import os
from collections.abc import Iterable

import agentic_flow as af
import agents
import contract
import httpx
import openai

run = contract.Run(["tool", "stream", "history", "hold", "sqlite"])
agents.set_tracing_disabled(True)
# The default pool stops at 1,000 connections, too few for `hold`.
limits = httpx.Limits(max_connections=max(1000, run.concurrency), max_keepalive_connections=100)
client = openai.AsyncOpenAI(
    base_url=run.base_url,
    api_key="bench",
    max_retries=0,
    timeout=240,
    http_client=openai.DefaultAsyncHttpxClient(limits=limits),  # type: ignore[arg-type]  # mypy sees a newer openai
)
agent = af.Agent(
    name="assistant",
    instructions=contract.INSTRUCTIONS,
    model=agents.OpenAIChatCompletionsModel(run.model, client),
    tools=[] if run.streaming else [agents.function_tool(f) for f in contract.TOOLS],
)


async def flow(message: str) -> str:
    return await agent(message).silent()


async def tool(turns: Iterable[int]) -> None:
    runner = af.Runner(flow=flow)
    for turn in turns:
        run.piece(1, await runner(contract.prompt(turn)))


async def stream(turns: Iterable[int]) -> None:
    for turn in turns:
        k = 0
        async for event in agents.Runner.run_streamed(agent.sdk_agent, contract.prompt(turn)).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                if event.data.delta:
                    k += 1
                    run.piece(k, event.data.delta)


async def history(turns: Iterable[int]) -> None:
    session = agents.SQLiteSession("conversation")  # in memory
    await session.add_items(
        [
            {"role": ("user", "assistant")[k % 2], "content": contract.history_text(k)}
            for k in range(contract.HISTORY_LEN)
        ]
    )

    async def read_only_flow(message: str) -> str:
        return await agent(message).snapshot().silent()

    runner = af.Runner(flow=read_only_flow, session=session)
    for turn in turns:
        run.piece(1, await runner(contract.prompt(turn)))


async def sqlite(turns: Iterable[int]) -> None:
    for turn in turns:
        if turn == 0 or turn % contract.CONVERSATION_TURNS == 1:
            session = agents.SQLiteSession(f"c{contract.conversation(turn)}", os.environ["BENCH_DB"])
            runner = af.Runner(flow=flow, session=session)
        run.piece(1, await runner(contract.prompt(turn)))
        if turn == 0:
            contract.note_pragmas(session._get_connection())
        if turn % contract.CONVERSATION_TURNS == 0:
            session.close()


if run.streaming:
    contract.note("its .stream() gives the caller no deltas, so this is openai-agents' run_streamed")
asyncio.run(
    run.drive({"tool": tool, "stream": stream, "hold": stream, "history": history, "sqlite": sqlite}[run.workload])
)
