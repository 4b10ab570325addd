"""Measure callspec beside its peers against a local mock: CPU time per turn and peak memory."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

from builds import PEERS, Driver, build_crate, build_peer
from measure import CONCURRENCY, Mock, measure
from report import report


def main() -> int:
    parser = argparse.ArgumentParser(prog="cargo xtask bench peers", description=__doc__)
    parser.add_argument("--driver", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="default: all")
    parser.add_argument("--workloads", nargs="*", choices=CONCURRENCY, default=list(CONCURRENCY), help="default: all")
    parser.add_argument("--runs", type=int, choices=range(1, 16), default=3, metavar="N", help="default: 3")
    parser.add_argument("--seconds", type=float, default=2, help="about how long one run lasts; default: 2")
    parser.add_argument("--clean", action="store_true", help="build callspec and the Rust peers afresh, to time that")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    options = parser.parse_args()

    options.cache.mkdir(parents=True, exist_ok=True)
    mock_binary, _ = build_crate("mock", options.cache)
    drivers = [build_peer(name, options.cache, options.clean) for name in options.peers]
    _, own_build = build_crate("drivers/callspec", options.cache, options.clean)
    drivers.append(Driver("callspec", "own", [options.driver], own_build))

    with contextlib.closing(Mock(mock_binary, options.cache)) as mock:
        workloads = {workload: measure(mock, drivers, workload, options) for workload in options.workloads}
    results = {"workloads": workloads, "builds": {driver.name: driver.build for driver in drivers}}
    if options.json:
        print(json.dumps(results, indent=1))
    else:
        report(results)
    return int(any("error" in row for rows in workloads.values() for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
