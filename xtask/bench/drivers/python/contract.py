"""The fixed texts, tools, arguments and checksum of the driver contract (see README.md)."""

import asyncio
import sqlite3
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator

INSTRUCTIONS = "You are a careful assistant for a small online shop. Use a tool when one fits, and answer briefly."
HISTORY_LEN = 200
CONVERSATION_TURNS = 20
SYNCHRONOUS = ["OFF", "NORMAL", "FULL", "EXTRA"]


async def add(a: int, b: int) -> int:
    """Add two integers and return the sum."""
    return a + b


async def get_weather(city: str, days: int) -> str:
    """Get the weather forecast for a city."""
    return f"{city}: sunny for {days} days"


async def search_docs(query: str, limit: int) -> str:
    """Search the help pages for a phrase."""
    return f"{limit} pages about {query}"


async def create_ticket(title: str, body: str, urgent: bool) -> str:
    """Open a support ticket and return its id."""
    return f"{title} {body} {urgent}"


async def convert_currency(amount: float, source: str, target: str) -> str:
    """Convert an amount between two currencies."""
    return f"{amount} {source} in {target}"


TOOLS: list[Callable[..., Awaitable[object]]] = [add, get_weather, search_docs, create_ticket, convert_currency]


def prompt(turn: int) -> str:
    return f"Turn {turn}: please work out the total of my last two orders."


def history_text(k: int) -> str:
    line = 'The parcel for the café left the depot on Monday, marked "fragile", and should arrive in two days.\n'
    return f"[{k:03}] {line * 5}end"


def conversation(turn: int) -> int:
    return -(-turn // CONVERSATION_TURNS)


def note(text: str) -> None:
    print("note:", text, file=sys.stderr)


def note_pragmas(connection: sqlite3.Connection) -> None:
    journal, sync = (connection.execute(f"PRAGMA {p}").fetchone()[0] for p in ("journal_mode", "synchronous"))
    note(f"journal_mode={journal} synchronous={SYNCHRONOUS[sync]}")


class Run:
    def __init__(self, supported: list[str]) -> None:
        self.workload, self.base_url, turns, concurrency = sys.argv[1:]
        if self.workload not in supported:
            sys.exit(64)
        self.turns, self.concurrency = int(turns), int(concurrency)
        self.model = f"bench-{self.workload}"
        self.streaming = self.workload in ("stream", "hold")
        self.answers = self.pieces = self.sum = 0

    def piece(self, k: int, text: str) -> None:
        self.answers += k == 1
        self.pieces += 1
        self.sum += k * sum(text.encode())

    def share(self, w: int) -> Iterator[int]:
        block = CONVERSATION_TURNS if self.workload == "sqlite" else 1
        for b in range(w, self.turns // block, self.concurrency):
            yield from range(b * block + 1, (b + 1) * block + 1)

    async def drive(self, work: Callable[[Iterable[int]], Awaitable[None]]) -> None:
        await work([0])
        await asyncio.gather(*(work(self.share(w)) for w in range(min(self.concurrency, self.turns))))
        print(f"turns={self.answers} pieces={self.pieces} sum={self.sum}")
