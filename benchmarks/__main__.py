"""Runs the benchmarks, each in a fresh process, and prints their tables in Markdown."""

import argparse
import dataclasses
import importlib
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

FILES = (
    "timeseries",
    "records",
    "ranking",
    "interactions",
    "text",
    "tables",
    "preparation",
    "cluster",
    "engine",
    "serving",
)
PARTS = ("speed", "fits", "scale", "memory")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of {FILES} and {PARTS}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    parser.add_argument("--chart", type=Path, help="where to draw the ratios")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.only) - {*FILES, *PARTS}:
        parser.error(f"unknown: {unknown}")
    if options.child:
        return run_here(*options.only, options.quick)

    results = []
    for part in [part for part in PARTS if part in options.only] or PARTS:
        for name in [name for name in FILES if name in options.only] or FILES:
            for backend in ("tensorflow", "jax") if part == "fits" else ("tensorflow",):
                results += run_apart(name, part, backend, options.quick)
    rows = [result for result in results if "ratio" in result]
    if rows:
        print(
            "\n| Workload | Against | Examples/s | Ratio | Target | Preparation | Paid for after |"
        )
        print("|---|---|--:|--:|--:|--:|--:|")
        print("\n".join(map(table_line, rows)))
    if figures := [result for result in results if "value" in result]:
        print("\n| What | Measured |\n|---|---|")
        print("\n".join(f"| {figure['what']} | {figure['value']} |" for figure in figures))
    if options.chart:
        importlib.import_module("benchmarks.chart").draw(rows, options.chart)
    return None


def run_apart(name: str, part: str, backend: str, quick: bool) -> list[dict[str, Any]]:
    print(f"{name}, {part}, {backend}", file=sys.stderr)
    command = [sys.executable, "-m", "benchmarks", "--child", name, part, *["--quick"] * quick]
    settings = {"KERAS_BACKEND": backend, "JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "3"}
    before = cpu_ticks()
    child = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    busy, stolen = (now - then for now, then in zip(cpu_ticks(), before, strict=True))
    print(f"  {stolen / (busy + stolen or 1):.0%} of CPU time was stolen", file=sys.stderr)
    if child.returncode:
        sys.exit(child.stderr)
    lines = child.stdout.splitlines()
    sys.stderr.writelines(f"  {line}\n" for line in lines)  # So that a stopped run loses nothing.
    return [json.loads(line) for line in lines if line.startswith("{")]


def cpu_ticks() -> tuple[int, int]:
    """Time spent working, and time that a virtual machine's host took away, which skews ratios."""
    if not (path := Path("/proc/stat")).exists():
        return 0, 0
    user, nice, system, *_, stolen = map(int, path.read_text().split()[1:9])
    return user + nice + system, stolen


def run_here(name: str, part: str, quick: bool) -> None:
    from benchmarks import memory
    from benchmarks.harness import Bench, Row

    file = importlib.import_module(f"benchmarks.{name}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), quick)
        run = getattr(file, part, lambda _: ())
        for result in memory.measure(file, bench) if part == "memory" else run(bench):
            ratio = {"ratio": result.ratio} if isinstance(result, Row) else {}
            print(json.dumps(dataclasses.asdict(result) | ratio), flush=True)


def table_line(row: dict[str, Any]) -> str:
    ratio, target, preparation = row["ratio"], row["target"], row["preparation"]
    is_met = target is None or (ratio <= target if row["as_time"] else ratio >= target)
    saved = (row["epoch"] or 0) * (1 / row["theirs"] - 1 / row["ours"])  # Seconds an epoch.
    shown = f"{ratio:.2f} of its time" if row["as_time"] else f"{ratio:.3g}x"
    cells = [
        row["workload"],
        row["against"],
        format(float(format(row["ours"], ".3g")), ",.0f"),
        shown if is_met else f"{shown} (missed)",
        "" if target is None else f"{target:.2f}" if row["as_time"] else f"{target:g}x",
        "" if preparation is None else f"{preparation:.2f} s",
        f"{math.ceil(10 * preparation / saved) / 10:g} epochs" if preparation and saved > 0 else "",
    ]
    return "| " + " | ".join(cells) + " |"


if __name__ == "__main__":
    main()
