"""The drivers, and how each is built."""

import json
import os
import resource
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BUILD_LIMIT = 3600

# With openai 2.54.0, which pip would choose, openai-agents 0.14.8 fails on every run.
AGENTIC_FLOW = [
    "ds-agentic-flow==0.38.0",
    "openai-agents==0.14.8",
    "openai==2.33.0",
    "httpx==0.29.0",
    "pydantic==2.14.4",
]
CHATFLOW = ["chatflow-agent==0.3.4", "httpx==0.29.0", "pydantic==2.14.4"]
AI_SDK = ["ai@7.1.30", "@ai-sdk/openai@4.0.145", "zod@4.7.4"]
PEERS: dict[str, dict[str, Any]] = {
    "floor": {"crate": "floor"},
    "floor-json": {"crate": "floor", "only": ["tool", "stream", "history", "hold"], "env": {"BENCH_PARSE": "1"}},
    "floor-full": {"crate": "floor", "only": ["sqlite"], "env": {"BENCH_SYNCHRONOUS": "FULL"}},
    "rig": {"crate": "rig"},
    "autoagents": {"crate": "autoagents"},
    "agentic-flow": {"venv": "agentic-flow", "pins": AGENTIC_FLOW, "script": "agentic_flow_driver.py"},
    "chatflow": {"venv": "chatflow", "pins": CHATFLOW, "script": "chatflow_driver.py"},
    "chatflow-default": {
        "venv": "chatflow",
        "pins": CHATFLOW,
        "script": "chatflow_driver.py",
        "only": ["tool"],
        "env": {"BENCH_DEFAULT_CLIENT": "1"},
    },
}


@dataclass
class Driver:
    name: str
    kind: str  # floor, peer or own
    command: list[Path]
    build: dict[str, Any]
    env: dict[str, str] = field(default_factory=dict)
    only: list[str] | None = None


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def build_crate(folder: str, cache: Path, clean: bool = False) -> tuple[Path, dict[str, Any]]:
    """Return the binary and its build figures. Build time is that of the last clean build."""
    name = Path(folder).name
    target = cache / "target" / name
    record, binary = target / "build.json", target / "release" / f"bench-{name}"

    def cargo(*args: str) -> str:
        env = {**os.environ, "CARGO_TARGET_DIR": str(target), "RUSTC_WRAPPER": ""}
        done = subprocess.run(
            ["cargo", *args], cwd=HERE / folder, env=env, capture_output=True, text=True, timeout=BUILD_LIMIT
        )
        if done.returncode:
            sys.exit(f"cargo {args[0]} failed for {name}:\n{done.stderr[-6000:]}")
        return done.stdout

    if clean := clean or not record.exists():
        log(f"building {name}")
        shutil.rmtree(target, ignore_errors=True)
        cargo("fetch")
    before = children_cpu()
    cargo("build", "--release")
    if clean:
        record.write_text(json.dumps({"build_cpu_s": round(children_cpu() - before)}))
    crates = {tuple(line.split()[:2]) for line in cargo("tree", "-e", "normal", "--prefix", "none").splitlines()[1:]}
    return binary, {
        "version": " ".join(next((c for c in crates if c[0] == ("hyper" if name.startswith("floor") else name)), ())),
        "crates": len(crates),
        "binary_mib": round(binary.stat().st_size / 2**20, 1),
        **json.loads(record.read_text()),
    }


def build_venv(name: str, pins: list[str], cache: Path) -> tuple[Path, dict[str, Any]]:
    venv = cache / "venv" / name
    python, stamp = venv / "bin" / "python", venv / "pins.txt"
    if not stamp.exists() or stamp.read_text().split() != pins:
        log(f"installing {name}, which needs Python 3.12 or later: CALLSPEC_BENCH_PYTHON names another")
        base = os.environ.get("CALLSPEC_BENCH_PYTHON", sys.executable)
        subprocess.run([base, "-m", "venv", "--clear", venv], check=True, timeout=BUILD_LIMIT)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", *pins], check=True, timeout=BUILD_LIMIT, stdout=sys.stderr
        )
        stamp.write_text("\n".join(pins))
    version = subprocess.run([python, "-V"], capture_output=True, text=True, timeout=60).stdout.strip()
    return python, {"version": f"{pins[0]}, {version}"}


def build_node_server(cache: Path) -> Driver:
    """Node finds a script's packages beside it, so the script is copied to where they are installed."""
    folder = cache / "node"
    folder.mkdir(exist_ok=True)
    install = ["npm", "install", "--silent", "--prefix", str(folder), *AI_SDK]
    subprocess.run(install, check=True, timeout=BUILD_LIMIT, stdout=sys.stderr)
    script = Path(shutil.copy(HERE / "drivers/node/server.mjs", folder))
    return Driver("Node", "peer", [Path("node"), script], {"version": AI_SDK[0]})


def build_peer(name: str, cache: Path, clean: bool) -> Driver:
    peer = PEERS[name]
    kind = "floor" if peer.get("crate") == "floor" else "peer"
    if "crate" in peer:
        binary, build = build_crate(f"drivers/{peer['crate']}", cache, clean and kind == "peer")
        command = [binary]
    else:
        python, build = build_venv(peer["venv"], peer["pins"], cache)
        command = [python, HERE / "drivers/python" / peer["script"]]
    return Driver(name, kind, command, build, peer.get("env", {}), peer.get("only"))
