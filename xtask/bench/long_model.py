#!/usr/bin/env python3
"""A stand-in model for long work. It runs a driver against itself and reports what was remembered and billed.

    long_model.py job|chat [--window TOKENS] [--seed N] [--cold] -- DRIVER [ARGUMENT...]

The section on long work in README.md has the driver's contract and the method.
"""

import argparse
import hashlib
import json
import os
import random
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

BYTES_PER_TOKEN = 4
CACHED_PRICE, OUTPUT_PRICE = 0.1, 5.0
SUMMARY_TOKENS = 1000
FACT = re.compile(r"FACT-[0-9a-f]{6}")


class Refusal(Exception):
    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


def tokens(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False)) // BYTES_PER_TOKEN + 1


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def check_pairs(messages: list[Json]) -> None:
    waiting: set[str] = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                raise Refusal("A tool message does not answer a preceding tool call.", "unpaired")
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = {call["id"] for call in message.get("tool_calls") or []}
    if waiting:
        raise Refusal("A tool call has no result.", "unpaired")


class Model:
    """Plays a script: for each message of the person, some calls of `read` and then an answer."""

    def __init__(self, workload: str, window: int, seed: int, is_cold: bool) -> None:
        rng = random.Random(seed)

        def fact() -> str:
            return f"{rng.getrandbits(24):06x}"

        def reads(message: int) -> list[tuple[str, int]]:
            return [(fact(), rng.randint(2_000, 12_000))] if message % 4 == 0 else []

        if workload == "job":
            self.turns = [
                (
                    f"Read all the files, and remember FACT-{fact()}.",
                    [(fact(), rng.randint(5_000, 50_000)) for _ in range(150)],
                )
            ]
        else:
            self.turns = [(f"Message {n}: please note FACT-{fact()}.", reads(n)) for n in range(500)]
        self.facts = {*FACT.findall(" ".join(said for said, _ in self.turns))}
        self.facts |= {f"FACT-{key}" for _, reads in self.turns for key, _ in reads}
        self.window, self.turn, self.read = window, 0, 0
        self.cache: set[bytes] = set()
        self.is_cold = is_cold
        self.remembered: set[str] = set()
        self.tally = dict.fromkeys(["requests", "summaries", "refused", "fresh", "cached", "output", "largest"], 0)
        self.lock = threading.Lock()

    def respond(self, request: Json) -> tuple[Json, Json]:
        messages = request["messages"]
        pieces = [[request["model"], request.get("tools")], *messages]
        sizes = [tokens(piece) for piece in pieces]
        if sum(sizes) > self.window:
            raise Refusal(
                f"This model's maximum context length is {self.window} tokens. However, your messages resulted in "
                f"{sum(sizes)} tokens. Please reduce the length of the messages.",
                "context_length_exceeded",
            )
        check_pairs(messages)
        reply = self.next_reply(messages)
        cached, total, output = self.look_up(pieces, sizes), sum(sizes), tokens(reply)
        for name, amount in [("requests", 1), ("fresh", total - cached), ("cached", cached), ("output", output)]:
            self.tally[name] += amount
        self.tally["largest"] = max(self.tally["largest"], total)
        if self.is_cold and (reply["content"] or "").startswith("Answer"):
            self.cache.clear()
        usage = {"prompt_tokens": total, "completion_tokens": output, "total_tokens": total + output}
        return reply, {**usage, "prompt_tokens_details": {"cached_tokens": cached}}

    def look_up(self, pieces: list[Any], sizes: list[int]) -> int:
        """The tokens of the longest run of whole pieces that began an earlier request."""
        chain, cached = hashlib.sha256(), 0
        for piece, size in zip(pieces, sizes, strict=True):
            chain.update(json.dumps(piece, sort_keys=True).encode())
            cached += size if chain.digest() in self.cache else 0
            self.cache.add(chain.digest())
        return cached

    def is_next_step(self, last: Json) -> bool:
        if self.turn == len(self.turns):
            return False
        said, reads = self.turns[self.turn]
        if self.read == 0:
            return last["role"] == "user" and text_of(last).endswith(said)
        key, size = reads[self.read - 1]
        return last["role"] == "tool" and f"FACT-{key}" in text_of(last) and len(text_of(last)) >= size - 24

    def next_reply(self, messages: list[Json]) -> Json:
        seen = set(FACT.findall(json.dumps(messages)))
        if not self.is_next_step(messages[-1]):
            self.tally["summaries"] += 1
            filler = "The work went on as planned. " * (SUMMARY_TOKENS * BYTES_PER_TOKEN // 29)
            return {"role": "assistant", "content": f"{filler}To remember: {' '.join(sorted(seen))}"}
        reads = self.turns[self.turn][1]
        if self.read < len(reads):
            key, size = reads[self.read]
            self.read += 1
            function = {"name": "read", "arguments": json.dumps({"key": key, "size": size})}
            call = {"id": f"call_{self.turn}_{self.read}", "type": "function", "function": function}
            return {"role": "assistant", "content": None, "tool_calls": [call]}
        self.turn, self.read, self.remembered = self.turn + 1, 0, seen
        return {"role": "assistant", "content": f"Answer {self.turn}. " + "That has been noted with care. " * 40}

    def report(self) -> Json:
        tally = self.tally
        billed = tally["fresh"] + CACHED_PRICE * tally["cached"] + OUTPUT_PRICE * tally["output"]
        finished = self.turn == len(self.turns)
        remembered = len(self.remembered & self.facts)
        return {
            "finished": finished,
            "remembered": remembered,
            "facts": len(self.facts),
            "billed": round(billed),
            **tally,
        }


def handler(model: Model) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            with model.lock:
                try:
                    message, usage = model.respond(request)
                except Refusal as refusal:
                    model.tally["refused"] += 1
                    error = {"message": str(refusal), "type": "invalid_request_error", "code": refusal.code}
                    return self.send(400, "application/json", json.dumps({"error": error}))
            finish = "tool_calls" if message.get("tool_calls") else "stop"
            head = {"id": "reply", "created": 1, "model": request["model"], "usage": usage}
            if not request.get("stream"):
                choice = {"index": 0, "message": message, "finish_reason": finish}
                return self.send(
                    200, "application/json", json.dumps({**head, "object": "chat.completion", "choices": [choice]})
                )
            for call in message.get("tool_calls") or []:
                call["index"] = 0
            chunk = {
                **head,
                "object": "chat.completion.chunk",
                "choices": [{"index": 0, "delta": message, "finish_reason": finish}],
            }
            self.send(200, "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")

        def send(self, status: int, kind: str, body: str) -> None:
            data = body.encode()
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_: object) -> None:
            pass

    return Handler


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["job", "chat"])
    parser.add_argument("--window", type=int, default=128_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cold", action="store_true", help="empty the cache after each turn")
    parser.add_argument("driver", nargs="+")
    options = parser.parse_args()
    model = Model(options.workload, options.window, options.seed, options.cold)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler(model))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    command = [*options.driver, f"http://127.0.0.1:{server.server_port}/v1"]
    subprocess.run(command, input="".join(f"{said}\n" for said, _ in model.turns), text=True, timeout=900, check=False)
    times = os.times()
    report = {**model.report(), "cpu_s": round(times.children_user + times.children_system, 2)}
    print(json.dumps(report))
    return int(not report["finished"] or report["remembered"] < report["facts"])


if __name__ == "__main__":
    sys.exit(main())
