"""The official ChatKit server on the Agents SDK, with its threads in memory: `chatkit_server.py PROVIDER_URL PORT`."""

import sys
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

import agents
import httpx2
import openai
import uvicorn
from chatkit.agents import AgentContext, simple_to_agent_input, stream_agent_response
from chatkit.server import ChatKitServer, StreamingResult
from chatkit.store import Store
from chatkit.types import Page
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route


class MemoryStore(Store[None]):
    """Only what a first message needs."""

    def __init__(self) -> None:
        self.threads: dict[str, Any] = {}
        self.items: dict[str, dict[str, Any]] = defaultdict(dict)

    async def load_thread(self, thread_id: str, context: None) -> Any:
        return self.threads[thread_id]

    async def save_thread(self, thread: Any, context: None) -> None:
        self.threads[thread.id] = thread

    async def load_thread_items(self, thread_id: str, after: str | None, limit: int, order: str, context: None) -> Any:
        return Page(data=list(self.items[thread_id].values())[:: 1 if order == "asc" else -1][:limit])

    async def save_item(self, thread_id: str, item: Any, context: None) -> None:
        self.items[thread_id][item.id] = item

    async def add_thread_item(self, thread_id: str, item: Any, context: None) -> None:
        await self.save_item(thread_id, item, context)

    async def unused(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError

    load_threads = load_item = delete_thread = delete_thread_item = unused
    save_attachment = load_attachment = delete_attachment = unused


class Server(ChatKitServer[None]):
    async def respond(self, thread: Any, input_user_message: Any, context: None) -> AsyncIterator[Any]:
        earlier = await self.store.load_thread_items(thread.id, None, 40, "asc", context)
        scope = AgentContext(thread=thread, store=self.store, request_context=context)
        result = agents.Runner.run_streamed(assistant, await simple_to_agent_input(earlier.data), context=scope)
        async for event in stream_agent_response(scope, result):
            yield event


async def answer(request: Request) -> Response:
    result = await server.process(await request.body(), None)
    assert isinstance(result, StreamingResult)
    return StreamingResponse(result, media_type="text/event-stream")


agents.set_tracing_disabled(True)
pool = openai.DefaultAsyncHttpxClient(limits=httpx2.Limits(max_connections=None), trust_env=False)
client = openai.AsyncOpenAI(base_url=sys.argv[1], api_key="bench", http_client=pool)
assistant = agents.Agent(name="Clerk", model=agents.OpenAIChatCompletionsModel("bench", client))
server = Server(MemoryStore())
uvicorn.run(Starlette(routes=[Route("/", answer, methods=["POST"])]), port=int(sys.argv[2]), log_level="warning")
