"""What is compared. Each side is named, so that neither process imports the other's library."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Row:
    ours: str
    peer: str
    sizes: dict[str, int] = field(default_factory=dict)
    devices: tuple[str, ...] = ("cpu", "cuda")
    """Where it runs when no name is given."""
    prepare: str | None = None


def _model_row(model: str, work: str, devices: tuple[str, ...] = ("cpu", "cuda"), **sizes: int) -> Row:
    return Row(f"{model}_ours.{work}", f"{model}_peer.{work}", sizes, devices)


ROWS = {
    "deberta-forward": _model_row("vptsl", "forward", tokens=1800),
    "deberta-forward-512": _model_row("vptsl", "forward", tokens=512),
    "deberta-forward-128": _model_row("vptsl", "forward", tokens=128),
    "deberta-train": _model_row("vptsl", "train", tokens=1800),
    "videojev-first": _model_row("videojev", "first", pairs=31, height=224, width=448, questions=1),
    "videojev-next": _model_row("videojev", "next_question", pairs=31, height=224, width=448, questions=1),
    "videojev-train": _model_row("videojev", "train", pairs=17, height=224, width=448, questions=1),
    # Thirty seconds of 480 × 270 at 4 fps. A query takes a third of its time.
    "videojev-charades": _model_row("videojev", "first", ("cuda",), pairs=60, height=256, width=480, questions=3),
    "frames": Row("frames.sampled", "frames.decoded", devices=("cpu",), prepare="frames.write_film"),
}
