"""A model in the layout of the official checkpoints."""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from grounding_core.folders import new_folder, read_json, require_empty, write_json, write_text
from grounding_core.hub import model_folder
from grounding_core.layers import Params
from grounding_core.paths import file_digest
from grounding_core.sharding import mesh_of, place
from grounding_core.training.plan import pack
from grounding_core.weights import save_weights
from jevjax.backbones.names import tensor_names
from jevjax.checkpoint import read_weights
from jevjax.description import Description
from jevjax.model import VideoJevConfig, parameter_shapes

_SHARD_BYTES = 5 * 10**9
_CARD = """---
pipeline_tag: video-text-to-text
tags: [videojev, temporal-grounding, video-question-answering]
---

# {name}

A VideoJev model: it says when something happens in a video, and which answer about it is right. It has
{parameters:,} parameters in bfloat16, in the layout of the official checkpoints (MCG-NJU/VideoJev), without their
Python files. It samples videos at {sampling.fps:g} frames a second, within a context of {sampling.context:,} tokens.

```python
import jevjax

jevjax.load("path/to/{name}").encode("video.mp4").ground("a person opens the door").interval
```
"""


def export(model: str | Path, out: str | Path) -> None:
    """Writes a run's best checkpoint, with LoRA merged, or any other VideoJev model, to a new folder."""
    require_empty(out)
    folder = model_folder(model)
    description = Description.of(folder, needs_head=True)
    # In the host's memory, where a model that needs many accelerators still fits.
    target = place(parameter_shapes(description.config), mesh_of(jax.local_devices(backend="cpu")[:1]))
    params = read_weights(folder, description, jax.tree.map(lambda leaf: leaf.update(dtype=jnp.bfloat16), target))
    with new_folder(Path(out)) as draft:
        description.write(draft, description.sampling)
        parameters = write_shards(draft, description.config, params)
        card = _CARD.format(name=Path(out).name, parameters=parameters, sampling=description.sampling)
        write_text(draft / "README.md", [card, _training_notes(folder)])
        files = {path.name: {"bytes": path.stat().st_size, "sha256": file_digest(path)} for path in draft.iterdir()}
        summary = {"complete": True, "files": files, "dtype_counts": {"torch.bfloat16": parameters}}
        write_json(draft / "export_complete.json", summary)


def write_shards(folder: Path, config: VideoJevConfig, params: Params) -> int:
    """Writes bfloat16 safetensors and their index. Returns the number of parameters."""
    leaves = [
        (path, np.asarray(x).astype(jnp.bfloat16, copy=False)) for path, x in flatten_dict(params, sep=".").items()
    ]
    files: dict[str, str] = {}
    shards, names = (
        pack([leaf.nbytes for _, leaf in leaves], _SHARD_BYTES),
        partial(tensor_names, config.backbone_config),
    )
    for number, indices in enumerate(shards, 1):
        file, shard = f"model-{number:05}-of-{len(shards):05}.safetensors", dict(leaves[index] for index in indices)
        save_weights(unflatten_dict(shard, sep="."), names, folder / file)
        files |= {str(name): file for path in shard for name in names(path).flat}
    size = sum(leaf.nbytes for _, leaf in leaves)
    write_json(folder / "model.safetensors.index.json", {"metadata": {"total_size": size}, "weight_map": files})
    return size // 2


def _training_notes(run: Path) -> str:
    """Names only, as a card gets published and a path tells about its owner."""
    if not (run / "metrics.json").exists():
        return ""
    settings, lines = read_json(run / "config.json"), []
    for split, metrics in read_json(run / "metrics.json").items():
        figures = ", ".join(f"{name} {metrics[name]:.2f}" for name in ("mIoU", "accuracy") if name in metrics)
        lines.append(f"- {split}, {metrics['n']:,} questions: {figures}\n")
    start, data = Path(settings["model"]).name, Path(settings["data"]).name
    return f"\nIt was trained from `{start}` on `{data}`. Before rounding to bfloat16 it scored:\n\n{''.join(lines)}"
