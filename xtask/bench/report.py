"""The results as tables."""

from typing import Any


def print_table(header: list[str], rows: list[list[Any]]) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return "-" if value is None else str(value)

    table = [header, *([cell(value) for value in row] for row in rows)]
    widths = [max(len(row[i]) for row in table) for i in range(len(header))]
    for row in table:
        print("  ".join([row[0].ljust(widths[0]), *(c.rjust(w) for c, w in zip(row[1:], widths[1:], strict=True))]))


def report(results: dict[str, Any]) -> None:
    for workload, rows in results["workloads"].items():
        columns = {"KiB/stream": "kib_per_turn"} if workload == "hold" else {"CPU us/turn": "cpu_us"}
        columns |= {"x floor": "x_floor", "lead": "lead_over_best_peer", "CPU us/turn": "cpu_us", "of it sys": "sys_us"}
        columns |= {"wall turns/s": "turns_per_s"} if workload == "sqlite" else {}
        columns |= {"RSS MiB": "rss_mib", "idle MiB": "idle_rss_mib", "start ms": "start_cpu_ms", "turns": "turns"}
        print()
        print_table(
            [workload, *columns, "CPU spread"],
            [[name, *(r[k] for k in columns.values()), spread(r)] for name, r in rows.items() if "turns" in r],
        )
        for name, r in rows.items():
            for text in ["not supported"] if "unsupported" in r else r.get("notes", []):
                print(f"  {name}: {text}")
            if "error" in r:
                print(f"  {name}: FAILED: {r['error']}")
    print("\nlead = best peer's cost / this driver's cost; above 1 beats every peer measured\n")
    keys = ["version", "crates", "binary_mib", "build_cpu_s"]
    print_table(["build", *keys], [[name, *(b.get(k) for k in keys)] for name, b in results["builds"].items()])


def spread(row: dict[str, Any]) -> str:
    return f"{(max(row['cpu_us_runs']) - min(row['cpu_us_runs'])) / row['cpu_us']:.0%}"
