"""The settings that every recipe has. Nothing heavy is imported here, so that `--help` is quick."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from grounding_core.datasets import DataSettings
from grounding_core.errors import InputError

DTypeName = Literal["float32", "bfloat16"]


def require_between(low: float, high: float, /, **settings: float | None) -> None:
    """Refuses, by name, a setting that is given but is not a finite number in [low, high]."""
    for name, value in settings.items():
        if value is not None and not (math.isfinite(value) and low <= value <= high):
            limits = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
            raise InputError(f"{name} must be {limits}, not {value}")


@dataclass(frozen=True, kw_only=True)
class MeshSettings:
    """How the devices are arranged. Those left over shard both the batch and the weights (FSDP)."""

    replicas: int = 1
    """Groups of devices that each hold a whole copy of the weights."""
    tensor: int = 1
    """Devices that share each layer's heads and hidden units."""
    sequence: int = 1
    """Devices that share the tokens of each sequence. They also shard the weights."""
    experts: int = 1
    """Devices that share a mixture's experts. They also shard the batch and the other weights."""

    def __post_init__(self) -> None:
        require_between(1, math.inf, **vars(self))


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """AdamW, and how often a run looks at itself."""

    batch_size: int
    """Examples, or packed sequences of them, in an optimizer step, over all devices."""
    microbatch_size: int = 1
    """Examples that a device works on at once. Gradients are accumulated, so only speed and memory depend on it."""
    warmup: float = 0.05
    """The share of each stage in which the learning rate rises."""
    decay: Literal["cosine", "linear"] = "cosine"
    """How the learning rate then falls to zero."""
    weight_decay: float = 0.01
    clip_norm: float = 1.0
    """The largest norm of a step's gradient."""
    remat: bool = True
    """Compute each layer again in the backward pass instead of keeping its activations."""
    validations: int = 8
    """How many times the last stage is validated. Earlier stages are validated at their end."""
    save_minutes: float = 10.0
    """The longest time between checkpoints."""
    seed: int = 0

    def __post_init__(self) -> None:
        require_between(1, math.inf, batch_size=self.batch_size, microbatch_size=self.microbatch_size)
        require_between(1, math.inf, validations=self.validations)
        require_between(0, math.inf, weight_decay=self.weight_decay, save_minutes=self.save_minutes, seed=self.seed)
        require_between(1e-12, math.inf, clip_norm=self.clip_norm)
        require_between(0, 1, warmup=self.warmup)


@dataclass(frozen=True, kw_only=True)
class Recipe(DataSettings):
    """What a recipe of either model says."""

    summary: str = ""
    """A line that says what the run is."""
    model: str
    """Where training starts: a hub name or a folder."""
    out: Path
    """The run's folder. Run again with the same one to resume."""
    validation: Path | None = None
    """A JSONL to validate on. By default a tenth of the videos is held out."""
    test: bool = True
    """Also evaluate the best checkpoint on the test split, if there is one."""
    dtype: DTypeName | None = None
    """The type to compute in; by default bfloat16 on accelerators and float32 on a CPU. Weights train in float32."""
    training: TrainingSettings
    mesh: MeshSettings = field(default_factory=MeshSettings)

    def train(self) -> dict[str, dict[str, Any]]:
        """Trains or resumes, then evaluates the best checkpoint. Returns the content of `metrics.json`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Evaluation(DataSettings):
    """What evaluating either model says."""

    model: str
    """A run folder, a model folder or a hub name."""
    out: Path
    """The folder for the results. Run again with the same one to resume."""
    split: str | None = None
    """By default the split that the benchmark reports, or all the lines of a JSONL."""
    dtype: DTypeName | None = None
    """The type to compute in; by default bfloat16 on accelerators and float32 on a CPU."""
