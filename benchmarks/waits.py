"""All else that users wait for, as whole commands: python -m benchmarks.waits PART [VIDEO]"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.frames import write_video
from benchmarks.memory import peak_bytes
from benchmarks.published import qwen_4b


def command(name: str, *arguments: object, **environment: str) -> str:
    """Prints the time and the peak memory of one process, and returns what it wrote."""
    began, line = time.perf_counter(), [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(line, stdout=output, stderr=output, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        text = output.read()
    if status:
        sys.exit(text)
    print(f"{name}: {time.perf_counter() - began:.2f} s, {peak_bytes(usage) / 1e9:.2f} GB", flush=True)
    return text


def jevjax(name: str, *arguments: object, **environment: str) -> str:
    return command(name, "-c", "from jevjax.cli import main; main()", *arguments, **environment)


def write_checkpoint(folder: Path, values: dict[str, Any] | None) -> None:
    """Random weights in the official layout, of these dimensions or else the demo's."""
    from benchmarks.jax_side import random_params
    from benchmarks.videojev_ours import config_of
    from jevjax.backbones.names import tensor_names
    from jevjax.demo import BACKBONE, write_description
    from jevjax.description import Description
    from jevjax.exporting import write_shards
    from jevjax.model import parameter_shapes
    from jevjax.settings import Sampling

    backbone = config_of(values).backbone_config if values else BACKBONE
    (folder / "plain").mkdir(parents=True)
    write_description(folder / "plain", backbone)
    description = Description.of(folder / "plain")
    description.write(folder, Sampling())
    params = random_params(parameter_shapes(description.config), partial(tensor_names, backbone), "bfloat16")
    write_shards(folder, description.config, params)


def checkpoint(scratch: Path, values: dict[str, Any] | None = None) -> Path:
    """Written by a process of its own, as a child inherits its parent's peak memory."""
    code = f"from benchmarks.waits import *; write_checkpoint(Path({str(scratch / 'model')!r}), {values})"
    command("writing random weights", "-c", code)
    return scratch / "model"


def start(scratch: Path, video: Path | None) -> None:
    command("train.py --help", Path(__file__).parents[1] / "train.py", "--help")
    jevjax("jevjax ask --help", "ask", "--help")
    command("import jevjax", "-c", "import jevjax")
    command("import all that load needs", "-c", "import jevjax; jevjax.load")
    import jax

    from jevjax.decoder import kadane

    gains, decode = jax.random.normal(jax.random.key(0), (4096, 1024)), jax.jit(lambda gains: kadane(gains, gains < 9))
    first, *later = timeit.repeat(lambda: jax.block_until_ready(decode(gains)), number=1, repeat=6)
    print(f"Kadane on 4,096 x 1,024: {1000 * min(later):.0f} ms, and {1000 * first:.0f} ms with compiling")


def ask_4b(scratch: Path, video: Path | None) -> None:
    model, video = checkpoint(scratch, qwen_4b()), video or write_video(scratch / "clip.mp4", 30, 270, 480)
    command("load", "-c", f"import jevjax; jevjax.load({str(model)!r})")
    ask = "a person turns on the light", "--model", model
    print(jevjax("first ask, saving", "ask", video, *ask, "--context", 2048, "--save", scratch / "clip.jev"))
    jevjax("ask of the saved video", "ask", scratch / "clip.jev", *ask)


def evaluate(scratch: Path, video: Path | None) -> None:
    """200 videos of 200 lengths and 3 sizes."""
    sizes, lines = [(64, 64), (96, 128), (160, 96)], []
    for seconds in range(1, 201):
        path = write_video(scratch / f"{seconds}.mp4", seconds, *sizes[seconds % 3], rate=2)
        lines.append(json.dumps({"video_path": str(path), "query": "the red square", "spans": [0, 1]}) + "\n")
    (scratch / "labels.jsonl").write_text("".join(lines))
    inputs = "--model", checkpoint(scratch), "--data", scratch / "labels.jsonl"
    for run in ("first", "second"):
        log = jevjax(f"{run} evaluate", "evaluate", *inputs, "--out", scratch / run, JAX_EXPLAIN_CACHE_MISSES="1")
        misses = (line.split("'")[1] for line in log.splitlines() if "PERSISTENT COMPILATION CACHE MISS for" in line)
        print("  compiled:", dict(Counter(misses)))


def long(scratch: Path, video: Path | None) -> None:
    """The demo's dimensions, over a little more than 32,768 and 262,144 tokens."""
    model = checkpoint(scratch)
    settings = {"max_pixels": 512 * 512, "context": 10**6}
    (model / "sampling.json").write_text(json.dumps(settings))
    config = json.loads((model / "config.json").read_text())
    config["backbone_config"]["text_config"]["max_position_embeddings"] = settings["context"]
    (model / "config.json").write_text(json.dumps(config))
    for seconds in (122, 970):
        video = write_video(scratch / f"{seconds}.mp4", seconds, 512, 512, rate=2)
        code = (
            f"import jevjax; video = jevjax.load({str(model)!r}).encode({str(video)!r}); "
            "video.ground('the red square'); print(video.tokens)"
        )
        print("  tokens:", command(f"{seconds} s of video", "-c", code).split()[-1])


def save(scratch: Path, video: Path | None) -> None:
    """A training state of DeBERTa-v3-large's size: 440 million weights and Adam's two moments."""
    import jax

    from grounding_core.training.checkpoints import Checkpoints
    from grounding_core.training.step import TrainState

    def weights(seed: int) -> dict[str, jax.Array]:
        keys = jax.random.split(jax.random.key(seed), 21)
        return {str(index): jax.random.normal(key, (20, 1024, 1024)) for index, key in enumerate(keys)}

    state, checkpoints = (
        jax.block_until_ready(TrainState(weights(0), {}, (weights(1), weights(2)))),
        Checkpoints(scratch),
    )
    for name, work in {
        "training pauses": lambda: checkpoints.save(1, state, None),
        "writing goes on": lambda: checkpoints.last,
        "reading the weights": lambda: checkpoints.restore(1, "params", state.params),
    }.items():
        print(f"{name}: {timeit.timeit(work, number=1):.1f} s")
    checkpoints.close()


def main() -> None:
    parts = {"start": start, "ask-4b": ask_4b, "evaluate": evaluate, "long": long, "save": save}
    parser = argparse.ArgumentParser("python -m benchmarks.waits")
    parser.add_argument("part", choices=parts)
    parser.add_argument("video", nargs="?", type=Path, help="for ask-4b; by default 30 generated seconds")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["JEVJAX_CACHE"] = str(Path(scratch, "cache"))
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        parts[arguments.part](Path(scratch), arguments.video)


if __name__ == "__main__":
    main()
