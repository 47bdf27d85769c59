"""Pre-trained encoders: from a Hugging Face folder to a Flax checkpoint, made once and cached."""

import dataclasses
import logging
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh
from tokenizers import Tokenizer

from grounding_core.cache import cache_folder, files_fingerprint
from grounding_core.configs import parse_config
from grounding_core.errors import InputError
from grounding_core.folders import folder_kind, new_folder, read_json, require_empty, write_config
from grounding_core.hub import model_folder
from grounding_core.layers import Params
from grounding_core.sharding import local_mesh, place
from grounding_core.training.checkpoints import save_tree
from grounding_core.weights import load_weights, open_tensors
from vptsl_jax.encoders import EncoderConfig, init_encoder
from vptsl_jax.encoders.bert import BertConfig
from vptsl_jax.encoders.deberta import DebertaConfig
from vptsl_jax.encoders.names import tensor_names

_log = logging.getLogger(__name__)

KIND = "text encoder"
_FAMILIES: dict[str, type[EncoderConfig]] = {"bert": BertConfig, "deberta-v2": DebertaConfig}
# The heads of pre-training and of other tasks, and what DeBERTa-v3's pre-training left in its embeddings.
_UNUSED = (
    r"(pooler|cls|classifier|qa_outputs|lm_predictions|mask_predictions)\."
    r"|embeddings\.(position_ids|position_embeddings\.|word_embeddings\._weight)"
)


def read_hugging_face(folder: Path, mesh: Mesh) -> tuple[EncoderConfig, Params]:
    """The encoder inside a model of any task."""
    config = _read_config(read_json(folder / "config.json"), folder)

    def current(name: str) -> str:
        # The first BERT checkpoints have TensorFlow's names for a norm's weight and bias.
        return (
            re.sub(r"^(bert|deberta)\.", "", name)
            .replace("Norm.gamma", "Norm.weight")
            .replace("Norm.beta", "Norm.bias")
        )

    tensors = {current(name): tensor for name, tensor in open_tensors(folder).items()}
    target = place(jax.eval_shape(partial(init_encoder, config), jax.random.key(0)), mesh)
    names = partial(tensor_names, config)
    return config, load_weights(tensors, target, names, source=folder, unused=_UNUSED, dtype=np.float32)


def _read_config(values: dict, folder: Path) -> EncoderConfig:
    if values.get("model_type") not in _FAMILIES:
        raise InputError(
            f"{folder}: is a {values.get('model_type') or values.get('kind')}, not a DeBERTa-v3 or BERT encoder"
        )
    return parse_config(_FAMILIES[values["model_type"]], values, folder / "config.json")


def write_encoder(out: Path, config: EncoderConfig, tokenizer: Tokenizer, params: Params) -> None:
    with new_folder(out) as draft:
        write_config(draft, KIND, dataclasses.asdict(config))
        tokenizer.save(str(draft / "tokenizer.json"))
        save_tree(draft / "params", params)


def convert(name: str | Path, out: str | Path) -> None:
    """Writes a DeBERTa-v3 or BERT encoder of the hub or a folder as an Orbax checkpoint, with its tokenizer."""
    from transformers import AutoTokenizer

    require_empty(out)
    folder = model_folder(name)
    config, params = read_hugging_face(folder, local_mesh())
    # Without these, transformers makes up an empty tokenizer.
    if not any((folder / file).exists() for file in ("tokenizer.json", "spm.model", "vocab.txt")):
        raise InputError(f"{folder}: has no tokenizer.json, spm.model or vocab.txt")
    write_encoder(
        Path(out), config, AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer, params
    )


@dataclass(frozen=True)
class FlaxEncoder:
    """A folder that `convert` wrote."""

    folder: Path

    @classmethod
    def of(cls, folder: Path) -> "FlaxEncoder":
        """The folder itself, or its cached conversion."""
        if folder_kind(folder) == KIND:
            return cls(folder)
        cached = cache_folder("encoders") / files_fingerprint(sorted(filter(Path.is_file, folder.iterdir())))
        if not cached.exists():
            _log.info("Converting %s to a Flax checkpoint, once.", folder)
            convert(folder, cached)
        return cls(cached)

    @property
    def config(self) -> EncoderConfig:
        return _read_config(read_json(self.folder / "config.json"), self.folder)
