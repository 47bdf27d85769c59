"""Runs ours and the peer in turn, each in a process of its own, and reports only if their outputs agree."""

import argparse
import json
import multiprocessing
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import Machine, Setting, find, measure, probe_machine
from benchmarks.rows import ROWS

_TOLERANCE = {"float32": 1e-3, "bfloat16": 1e-1}
"""Of the difference's norm over the peer's."""


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def compare(name: str, machine: Machine, setting: Setting) -> dict[str, Any]:
    row = ROWS[name]
    if row.prepare:
        find(row.prepare)(setting)
    ours, peer = (_apart(measure, side, setting, row.sizes) for side in (row.ours, row.peer))
    difference = float(np.linalg.norm(ours.output - peer.output) / np.linalg.norm(peer.output))
    if not difference <= _TOLERANCE[setting.dtype]:
        sys.exit(f"{name}: the outputs differ by {difference:.2g} of their norm")
    seconds, peer_seconds = statistics.median(ours.seconds), statistics.median(peer.seconds)
    return {
        "name": name,
        "hardware": machine.name,
        "dtype": setting.dtype,
        "seconds": seconds,
        "peer_seconds": peer_seconds,
        "speedup": peer_seconds / seconds,
        **{f"speedup_over_{other}": time / seconds for other, time in peer.other_seconds.items()},
        "peak_gb": ours.peak_gb,
        "peer_peak_gb": peer.peak_gb,
        "compile_seconds": ours.compile_seconds,
        "matmul_gflops": machine.matmul_flops / 1e9,
        "share_of_matmul_rate": ours.flops / seconds / machine.matmul_flops,
        "difference": difference,
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("name", nargs="?", choices=ROWS)
    parser.add_argument("--json", action="store_true", help="print one object for a name, or else a list")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--dtype", choices=_TOLERANCE, help="by default bfloat16 on a GPU and float32 on a CPU")
    arguments = parser.parse_args()

    machine = _apart(probe_machine, arguments.dtype)
    usual = [name for name, row in ROWS.items() if machine.device in row.devices]
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(machine.device, machine.dtype, max(arguments.repeats, 1), Path(scratch))
        for name in [arguments.name] if arguments.name else usual:
            results.append(compare(name, machine, setting))
            figures = (f"{key} {value:.3g}" for key, value in results[-1].items() if isinstance(value, float))
            print(
                f"{name} ({machine.name}, {machine.dtype}):",
                ", ".join(figures),
                file=sys.stderr if arguments.json else None,
                flush=True,
            )
    if arguments.json:
        print(json.dumps(results[0] if arguments.name else results))


if __name__ == "__main__":
    main()
