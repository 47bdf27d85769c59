"""The settings that every recipe has. Nothing heavy is imported here, so that `--help` is quick."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from grounding_core.chips import ChipName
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
    shrink: bool = False
    """Take these sizes as upper limits, and lower them until they divide the devices at hand."""

    def __post_init__(self) -> None:
        require_between(1, math.inf, **self.sizes)

    @property
    def sizes(self) -> dict[str, int]:
        """In the order in which they get their devices when there are too few."""
        return {"sequence": self.sequence, "experts": self.experts, "tensor": self.tensor, "replicas": self.replicas}


@dataclass(frozen=True, kw_only=True)
class HostSettings:
    """Several hosts that run this same command. Without these, nothing distributed is started."""

    auto: bool = False
    """Let JAX find the other hosts: on TPU VMs, and under Slurm or Open MPI."""
    coordinator: str | None = None
    """The first host, as ADDRESS:PORT."""
    count: int | None = None
    index: int | None = None
    """This host's number, from 0."""

    def __post_init__(self) -> None:
        given = [value is not None for value in (self.coordinator, self.count, self.index)]
        if any(given) and not all(given) and not self.auto:
            raise InputError("hosts.coordinator, hosts.count and hosts.index go together")
        if self.coordinator is not None and not self.coordinator.partition(":")[2].rpartition(":")[2].isdigit():
            raise InputError(f"hosts.coordinator must be ADDRESS:PORT, not {self.coordinator}")
        require_between(1, math.inf, **{"hosts.count": self.count})
        require_between(0, (self.count or math.inf) - 1, **{"hosts.index": self.index})


@dataclass(frozen=True, kw_only=True)
class LoraSettings:
    """Low-rank adapters that train in place of the pre-trained weights. A run loads with them merged in."""

    rank: int = 0
    """Zero trains the weights themselves."""
    learning_rate: float = 2e-4

    def __post_init__(self) -> None:
        require_between(0, math.inf, **{"lora.rank": self.rank})
        require_between(1e-12, math.inf, **{"lora.learning_rate": self.learning_rate})


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """What --plan plans for. Training uses the devices that it finds."""

    devices: int = 1
    chip: ChipName = "h100"

    def __post_init__(self) -> None:
        require_between(1, math.inf, **{"hardware.devices": self.devices})


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The optimizer, and how often a run looks at itself."""

    batch_size: int
    """Examples, or packed sequences of them, in an optimizer step, over all devices."""
    microbatch_size: int = 1
    """Examples that a device works on at once. Gradients are accumulated, so only speed and memory depend on it."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """Muon moves each linear map equally far in all directions. A step teaches more, and costs more. LoRA uses Adam."""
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
    sample: bool = False
    """Leave a test video's files in the run's folder as `sample.*`, to try `ask` on."""
    test: bool = True
    """Also evaluate the best checkpoint on the test splits, if there are any."""
    dtype: DTypeName | None = None
    """The type to compute in; by default bfloat16 on accelerators and float32 on a CPU. Weights train in float32."""
    training: TrainingSettings
    mesh: MeshSettings = field(default_factory=MeshSettings)
    lora: LoraSettings = field(default_factory=LoraSettings)
    hosts: HostSettings = field(default_factory=HostSettings)
    plan: bool = False
    """Do not train: print the memory a device and the FLOPs a step. Needs only the model's config.json."""
    hardware: Hardware = field(default_factory=Hardware)

    def train(self) -> dict[str, dict[str, Any]]:
        """Trains or resumes, then evaluates the best checkpoint. Returns `metrics.json`'s content; a plan has none."""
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
    hosts: HostSettings = field(default_factory=HostSettings)
