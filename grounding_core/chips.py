"""Accelerators as their makers state them."""

from typing import Literal, NamedTuple

ChipName = Literal["a100-40", "a100", "l4", "h100", "h200", "v4", "v5e", "v5p", "v6e"]


class Chip(NamedTuple):
    platform: str
    kind: str
    """A part of JAX's `device_kind`."""
    gigabytes: int
    teraflops: int
    """Dense bfloat16."""


CHIPS: dict[ChipName, Chip] = {
    "a100-40": Chip("cuda", "A100-SXM4-40GB", 40, 312),
    "a100": Chip("cuda", "A100", 80, 312),
    "l4": Chip("cuda", "NVIDIA L4", 24, 121),
    "h100": Chip("cuda", "H100 80GB HBM3", 80, 989),
    "h200": Chip("cuda", "H200", 141, 989),
    "v4": Chip("tpu", "TPU v4", 32, 275),
    "v5e": Chip("tpu", "TPU v5 lite", 16, 197),
    "v5p": Chip("tpu", "TPU v5", 95, 459),
    "v6e": Chip("tpu", "TPU v6 lite", 32, 918),
}


def find_chip(device_kind: str) -> Chip | None:
    """The first whose kind stands in the name as whole words."""
    words = f" {device_kind.replace('-', ' ')} "
    return next((chip for chip in CHIPS.values() if f" {chip.kind.replace('-', ' ')} " in words), None)
