"""Running the drivers against the mock, and checking that they did the work."""

import argparse
import contextlib
import http.client
import json
import os
import re
import sqlite3
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from builds import Driver, log

CONCURRENCY = {"tool": 32, "stream": 32, "history": 32, "hold": 2000, "sqlite": 8}
REAL_CONCURRENCY = {"paced": 500, "job": 1}
# The fewest turns of a run, and the step by which it grows: every worker gets the same share.
STEP = {"tool": 32, "stream": 32, "history": 32, "hold": 2000, "sqlite": 160}
MAX_TURNS = 200_000
RUN_LIMIT = 240
UNSUPPORTED = 64

Row = dict[str, Any]


class Failed(Exception):
    pass


class Unsupported(Exception):
    pass


class Mock:
    def __init__(self, binary: Path, scratch: Path) -> None:
        self.process = subprocess.Popen([binary], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        self.addresses = json.loads(self.process.stdout.readline())
        self.url = self.addresses["plain"]
        self.certificate = scratch / "mock.pem"
        self.certificate.write_text(self.addresses["certificate"])
        self.measure = binary.with_name("measure")
        self.scratch = scratch

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def ask(self, method: str, path: str, body: Row | None = None) -> Row:
        with contextlib.closing(http.client.HTTPConnection(self.url.split("/")[2], timeout=30)) as connection:
            connection.request(method, path, json.dumps(body) if body else None)
            return json.load(connection.getresponse())


def stored_answers(path: Path) -> int:
    """Count the different answers that can be read in a database, whatever its tables are."""
    found = set()
    with contextlib.closing(sqlite3.connect(path)) as db:
        for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for row in db.execute(f'SELECT * FROM "{table}"'):
                found.update(re.findall(r"come to (\d+) cents", repr(row)))
    return len(found)


def environment(mock: Mock, driver: Driver, folder: str) -> dict[str, str]:
    """No API keys, proxies or telemetry settings are passed on."""
    env = {k: os.environ[k] for k in ("PATH", "LANG", "LD_LIBRARY_PATH") if k in os.environ}
    env |= dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], str(mock.certificate))
    return env | {"HOME": folder, "OPENAI_AGENTS_DISABLE_TRACING": "1", **driver.env}


def run_once(mock: Mock, driver: Driver, workload: str, turns: int, url: str | None = None) -> Row:
    """Run a driver once and return its usage, if the mock agrees that it did all the work."""
    mock.ask("POST", "/reset", {"turns": turns})
    with tempfile.TemporaryDirectory(dir=mock.scratch) as folder:
        db = Path(folder) / "sessions.db"
        at_once = (CONCURRENCY | REAL_CONCURRENCY)[workload]
        command = [mock.measure, RUN_LIMIT, *driver.command, workload, url or mock.url, turns, at_once]
        done = subprocess.run(
            [str(part) for part in command],
            cwd=folder,
            env=environment(mock, driver, folder) | {"BENCH_DB": str(db)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=RUN_LIMIT + 30,
        )
        if done.returncode:
            raise Failed(done.stderr.strip())
        result = check_run(mock, turns, done.stdout, done.stderr)
        # Some totals coincide by chance, so the count may fall a little short.
        if workload == "sqlite" and (not db.exists() or stored_answers(db) < 0.85 * (turns + 1)):
            raise Failed("the answers are not in BENCH_DB")
    return result


def check_run(mock: Mock, turns: int, output: str, errors: str) -> Row:
    """`output` is a driver's checksum, followed by the usage that `measure` has printed."""
    *printed, last = [line for line in output.splitlines() if line]
    usage, stats = json.loads(last), mock.ask("GET", "/stats")
    if usage["exit"] == UNSUPPORTED:
        raise Unsupported
    if stats["rejected"]:
        raise Failed(f"the mock rejected {stats['rejected']} requests: {stats['first_error']}")
    if usage["wall"] >= RUN_LIMIT:
        raise Failed(f"not done after {RUN_LIMIT} s")
    if usage["exit"]:
        raise Failed(f"exit status {usage['exit']}: {errors.strip()[-600:]}")
    if stats["unanswered"]:
        raise Failed(f"{stats['unanswered']} of {turns + 1} turns were not run: {errors.strip()[-600:]}")
    if printed != [stats["checksum"]]:
        raise Failed(f"printed {printed[-3:]}, expected {stats['checksum']!r}")
    notes = [line[6:] for line in errors.splitlines() if line.startswith("note: ")]
    delay = re.search(r"^p99 delay: (\d+)$", errors, re.MULTILINE)
    delay_ms = int(delay[1]) / 1000 if delay else 0.0
    return {**usage, **stats, "cpu": usage["user"] + usage["sys"], "notes": notes, "delay_ms": delay_ms}


def choose_turns(mock: Mock, driver: Driver, workload: str, seconds: float) -> int:
    """Find a number of turns that takes about `seconds`, or longer if start-up is slow."""
    start_up = run_once(mock, driver, workload, 0)["wall"]
    seconds = max(seconds, 3 * start_up)
    turns = step = STEP[workload]
    while workload != "hold" and turns < MAX_TURNS:
        took = max(run_once(mock, driver, workload, turns)["wall"] - start_up, 0.001)
        grow = min(seconds / took, 20)
        turns = max(step, int(min(turns * grow, MAX_TURNS)) // step * step)
        if grow < 8:
            break
    return turns


def summarise(turns: int, idle: list[Row], runs: list[Row]) -> Row:
    def median(samples: list[Row], key: str) -> float:
        return statistics.median(s[key] for s in samples)

    def net(key: str) -> float:
        return max(median(runs, key) - median(idle, key), 1e-6)

    return {
        "turns": turns,
        "cpu_us": net("cpu") / turns * 1e6,
        "sys_us": net("sys") / turns * 1e6,
        "cpu_us_runs": [(r["cpu"] - median(idle, "cpu")) / turns * 1e6 for r in runs],
        "turns_per_s": turns / net("wall"),
        "rss_mib": median(runs, "rss_kib") / 1024,
        "idle_rss_mib": median(idle, "rss_kib") / 1024,
        "kib_per_turn": net("rss_kib") / turns,
        "start_cpu_ms": median(idle, "cpu") * 1e3,
        "request_bytes": round(runs[0]["request_bytes"] / runs[0]["requests"]),
        "connections": runs[0]["connections"],
        "notes": runs[0]["notes"],
    }


def measure(mock: Mock, drivers: list[Driver], workload: str, options: argparse.Namespace) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    plans: dict[str, tuple[int, list[Row], list[Row]]] = {}

    @contextlib.contextmanager
    def attempt(driver: Driver) -> Iterator[None]:
        try:
            yield
        except Unsupported:
            rows[driver.name] = {"unsupported": True}
        except (Failed, subprocess.TimeoutExpired) as error:
            rows[driver.name] = {"error": str(error)}

    drivers = [d for d in drivers if d.only is None or workload in d.only]
    for driver in drivers:
        with attempt(driver):
            plans[driver.name] = (choose_turns(mock, driver, workload, options.seconds), [], [])
    for round_ in range(options.runs):
        log(f"{workload}: round {round_ + 1} of {options.runs}")
        for driver in drivers:
            if driver.name not in rows:
                turns, idle, runs = plans[driver.name]
                with attempt(driver):
                    idle.append(run_once(mock, driver, workload, 0))
                    runs.append(run_once(mock, driver, workload, turns))
    rows = {d.name: rows.get(d.name) or summarise(*plans[d.name]) for d in drivers}

    key = "kib_per_turn" if workload == "hold" else "cpu_us"
    cost = {name: row[key] for name, row in rows.items() if key in row}
    best = min((cost[d.name] for d in drivers if d.kind == "peer" and d.name in cost), default=None)
    for name in cost:
        rows[name]["x_floor"] = cost[name] / cost["floor"] if "floor" in cost else None
        rows[name]["lead_over_best_peer"] = best / cost[name] if best else None
    return rows
