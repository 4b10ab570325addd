"""Measure callspec beside its peers as they are really used: over TLS and HTTP/2, paced, and for long."""

import argparse
import contextlib
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from builds import Driver, build_crate, build_node_server, log
from measure import REAL_CONCURRENCY, RUN_LIMIT, Failed, Mock, Row, check_run, environment, run_once
from report import print_table

PEERS = ["autoagents", "rig", "adk-rust"]
WORKLOADS = ["paced", "job", "browsers", "limited"]
CONVERSATIONS = REAL_CONCURRENCY["paced"]
PACED_TURNS = 2 * CONVERSATIONS
SHARE_OF_BEST_PEER = 0.5
TIMES_THE_FLOOR = 1.3

# For each measure, each driver's figure.
Figures = dict[str, dict[str, float]]


def serve_once(mock: Mock, server: Driver, turns: int) -> Row:
    """Measure a server while browsers have their conversations with it."""
    mock.ask("POST", "/reset", {"turns": turns})
    command = [mock.measure, RUN_LIMIT, *server.command, "browsers", mock.addresses["secure"], 0, 0]
    with subprocess.Popen(
        [str(part) for part in command],
        env=environment(mock, server, str(mock.scratch)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout
        address = process.stdout.readline().strip()
        browsers = [mock.measure.with_name("browsers"), "paced", address, turns, CONVERSATIONS]
        done = subprocess.run([str(part) for part in browsers], capture_output=True, text=True, timeout=RUN_LIMIT)
        usage, _ = process.communicate("")
    return check_run(mock, turns, done.stdout + usage, done.stderr)


def net_usage(drivers: list[Driver], run: Callable[[Driver, int], Row], turns: int, runs: int) -> Figures:
    """The medians of `runs` runs, less those of a run with no turns. Drivers take turns."""
    samples: dict[str, list[tuple[Row, Row]]] = {driver.name: [] for driver in drivers}
    for _ in range(runs):
        for driver in drivers:
            log(f"running {driver.name}")
            try:
                samples[driver.name].append((run(driver, 0), run(driver, turns)))
            except Failed as error:
                sys.exit(f"{driver.name} has failed: {error}")
            last = samples[driver.name][-1][1]
            if last["http2_requests"] < last["requests"]:
                log(f"{driver.name} does not use HTTP/2")

    def median(key: str) -> dict[str, float]:
        return {
            name: statistics.median(busy[key] - idle[key] for idle, busy in pairs) for name, pairs in samples.items()
        }

    return {key: median(key) for key in ["cpu", "rss_kib", "wall", "delay_ms"]}


def scaled(figures: dict[str, float], factor: float) -> dict[str, float]:
    return {name: figure * factor for name, figure in figures.items()}


def goal_beside_peers(figures: dict[str, float]) -> float:
    best_peer = min((figures[name] for name in PEERS if name in figures), default=0)
    return max(best_peer * SHARE_OF_BEST_PEER, figures["floor"] * TIMES_THE_FLOOR)


def report(title: str, figures: Figures, goals: dict[str, float]) -> bool:
    """Print a table, and return whether every goal is met."""
    is_met = {measure: figures[measure]["callspec"] <= goal for measure, goal in goals.items()}
    verdicts = {measure: "met" if met else "MISSED" for measure, met in is_met.items()}
    names = list(next(iter(figures.values())))
    rows = [[measure, *row.values(), goals.get(measure), verdicts.get(measure)] for measure, row in figures.items()]
    print()
    print_table([title, *names, "goal", ""], rows)
    return all(is_met.values())


def of_conversations(usage: Figures) -> Figures:
    return {
        "CPU us for a turn": scaled(usage["cpu"], 1e6 / PACED_TURNS),
        "KiB for a conversation": scaled(usage["rss_kib"], 1 / CONVERSATIONS),
        "p99 delay of a delta, ms": usage["delay_ms"],
    }


def compare(workload: str, mock: Mock, drivers: list[Driver], options: argparse.Namespace) -> bool:
    floor, own, *_ = drivers
    if workload == "browsers":
        servers = [own, build_node_server(options.cache)]
        figures = of_conversations(net_usage(servers, lambda *it: serve_once(mock, *it), PACED_TURNS, options.runs))
        cpu, memory, _ = figures
        return report(workload, figures, {cpu: figures[cpu]["Node"] / 10, memory: figures[memory]["Node"] / 3})

    def run(driver: Driver, turns: int) -> Row:
        if workload == "limited":
            return run_once(mock, driver, "paced", turns, mock.addresses["limited"])
        return run_once(mock, driver, workload, turns, mock.addresses["secure"])

    if workload == "limited":
        return report(workload, {"seconds": net_usage([floor, own], run, PACED_TURNS, 1)["wall"]}, {})
    if workload == "paced":
        figures = of_conversations(net_usage(drivers, run, PACED_TURNS, options.runs))
    else:
        usage = net_usage(drivers, run, 1, options.runs)
        figures = {"CPU ms": scaled(usage["cpu"], 1e3), "peak MiB": scaled(usage["rss_kib"], 1 / 1024)}
    cpu, memory, *_ = figures
    return report(workload, figures, {measure: goal_beside_peers(figures[measure]) for measure in (cpu, memory)})


def main() -> int:
    parser = argparse.ArgumentParser(prog="cargo xtask bench real", description=__doc__)
    parser.add_argument("--driver", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=WORKLOADS, help="default: all")
    parser.add_argument("--runs", type=int, choices=range(1, 16), default=3, metavar="N", help="default: 3")
    parser.add_argument("--check", action="store_true", help="exit with 1 if a goal is missed")
    options = parser.parse_args()

    def build(name: str, kind: str, folder: str) -> Driver:
        binary, figures = build_crate(f"drivers/{folder}", options.cache)
        return Driver(name, kind, [binary], figures)

    options.cache.mkdir(parents=True, exist_ok=True)
    mock_binary, _ = build_crate("mock", options.cache)
    drivers = [build("floor", "floor", "floor-tls"), Driver("callspec", "own", [options.driver], {})]
    drivers += [build(name, "peer", name) for name in options.peers]
    with contextlib.closing(Mock(mock_binary, options.cache)) as mock:
        are_met = [compare(workload, mock, drivers, options) for workload in options.workloads]
    return int(options.check and not all(are_met))


if __name__ == "__main__":
    sys.exit(main())
