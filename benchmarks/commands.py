"""The commands that start each system, and the environments of the peers that need their own."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS = ROOT / ".venv-peers"
TOOLFLEET = [sys.executable, "-m", "toolfleet"]
ARDIQ = ["ardiq==1.2.0", "uvloop==0.24.0", "psutil==7.2.2"]
BULLMQ = ["bullmq@6.9.0", "ioredis@6.2.0"]


class LeftOut(Exception):
    """This machine lacks what a measurement needs."""


def worker_command(setup):
    module = f"benchmarks.systems.{setup.system}"
    match setup.system:
        case "fleet":
            tools = setup.registry if ":" in setup.registry else f"{module}_tools:{setup.registry}"
            return [*TOOLFLEET, "worker", tools]
        case "bullmq":
            return [*_bullmq(), "worker"]
        case "celery_chord":
            alone = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
            return [sys.executable, "-m", "celery", "-A", module, "worker", *alone]
        case "taskiq_streams":
            slots = ["--workers", 1, "--max-async-tasks", 100, "--max-prefetch", 100]
            return [
                sys.executable,
                "-m",
                "taskiq",
                "worker",
                f"{module}:broker",
                *slots,
                "--log-level",
                "WARNING",
            ]
    return [_python(setup.system), "-m", module]


def producer_command(system):
    return (
        [*_bullmq(), "producer"] if system == "bullmq" else [_python(system), "-m", "benchmarks.load", system]
    )


def _python(system):
    return _ardiq_python() if system == "ardiq_streams" else sys.executable


@functools.cache
def _ardiq_python():
    folder = PEERS / "ardiq"
    python = folder / "bin" / "python"
    if not _has(folder, ARDIQ):
        subprocess.run([_newer_python(), "-m", "venv", "--clear", folder], check=True)
        _install(folder, [python, "-m", "pip", "install", "--quiet"], ARDIQ)
    return python


def _newer_python():
    named = os.environ.get("BENCH_PYTHON")
    for name in [named] if named else [sys.executable, *(f"python3.{minor}" for minor in range(12, 20))]:
        check = [name, "-c", "import sys; sys.exit(sys.version_info < (3, 12))"]
        if shutil.which(name) and not subprocess.run(check, capture_output=True).returncode:
            return name
    raise LeftOut("ArdiQ is left out: it needs Python 3.12 or newer, on PATH or named by `BENCH_PYTHON`.")


@functools.cache
def _bullmq():
    if not (shutil.which("node") and shutil.which("npm")):
        raise LeftOut("BullMQ is left out: it needs `node` and `npm` on PATH.")
    folder = PEERS / "bullmq"
    if not _has(folder, BULLMQ):
        npm = ["npm", "install", "--silent", "--no-package-lock", "--no-audit", "--ignore-scripts"]
        _install(folder, [*npm, "--prefix", folder], BULLMQ)
    return ["env", f"NODE_PATH={folder / 'node_modules'}", "node", ROOT / "benchmarks/systems/bullmq.cjs"]


def _has(folder, packages):
    record = folder / "installed.txt"
    return record.exists() and record.read_text().split() == packages


def _install(folder, installer, packages):
    subprocess.run([*installer, *packages], check=True, stdout=sys.stderr)
    (folder / "installed.txt").write_text("\n".join(packages))
