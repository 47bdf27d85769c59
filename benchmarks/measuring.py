"""Timing one side of a comparison."""

import importlib
import os
import sys
import time
import timeit
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.memory import peak_bytes


class Setting(NamedTuple):
    device: str
    dtype: str
    repeats: int
    scratch: Path


class Machine(NamedTuple):
    name: str
    device: str
    dtype: str
    matmul_flops: float


@dataclass
class Work:
    runs: list[Callable[[], Any]]
    """Ways to do the work, of which the fastest counts. Each waits for its result."""
    check: Callable[[], Any] | None = None
    """Gives the output that both sides must agree on. By default the first run does."""
    flops: float = 0.0
    """Of the matrix products that the method calls for: no padding, and nothing computed twice."""
    other_seconds: dict[str, float] = field(default_factory=dict)


class Measured(NamedTuple):
    output: np.ndarray
    seconds: list[float]
    compile_seconds: float
    peak_gb: float
    flops: float
    other_seconds: dict[str, float]


def find(name: str) -> Callable[..., Any]:
    module, function = name.split(".")
    return getattr(importlib.import_module(f"benchmarks.{module}"), function)


def measure(side: str, setting: Setting, sizes: dict[str, int]) -> Measured:
    uses_jax, compiling = "_ours." in side, []

    def note(event: str, duration_secs: float, **_: str | int) -> None:
        if "backend_compile" in event:
            compiling.append(duration_secs)

    if uses_jax:
        import jax

        jax.config.update("jax_enable_compilation_cache", False)
        jax.monitoring.register_event_duration_secs_listener(note)
    work = find(side)(setting, **sizes)
    output, *_ = [run() for run in filter(None, [work.check, *work.runs])]
    seconds = min((timeit.repeat(run, number=1, repeat=setting.repeats) for run in work.runs), key=np.median)
    peak = _peak_bytes(setting.device, uses_jax) / 1e9
    return Measured(np.asarray(output, np.float64), seconds, sum(compiling), peak, work.flops, work.other_seconds)


def _peak_bytes(device: str, uses_jax: bool) -> int:
    if device == "cpu":
        return peak_bytes()
    if uses_jax:
        return sys.modules["jax"].local_devices()[0].memory_stats()["peak_bytes_in_use"]
    return sys.modules["torch"].cuda.max_memory_allocated()


def probe_machine(dtype: str | None) -> Machine:
    """With the best rate of a large matrix product."""
    import jax

    from grounding_core.speed import matmul_rate

    on_cpu = jax.default_backend() == "cpu"
    dtype = dtype or ("float32" if on_cpu else "bfloat16")
    name = f"{os.cpu_count()} CPU cores" if on_cpu else jax.local_devices()[0].device_kind
    return Machine(name, "cpu" if on_cpu else "cuda", dtype, matmul_rate(dtype, repeats=20))


def seconds_of(run: Callable[[], Any]) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


@cache
def _pool() -> np.ndarray:
    return np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(np.float32)


def random_tensor(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """The same on both sides. Drawing billions of numbers would take longer than the work, so they repeat."""
    tensor = np.resize(np.roll(_pool(), zlib.crc32(name.encode())), shape)
    return tensor + 1 if "norm" in name.lower() and name.endswith("weight") and "language" not in name else tensor
