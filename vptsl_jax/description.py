"""What a run stores beside its weights: the config and the tokenizers."""

import dataclasses
from functools import partial
from pathlib import Path

import jax

from grounding_core.configs import parse_config, read_tokenizer
from grounding_core.errors import InputError
from grounding_core.folders import folder_kind, read_json, write_json
from grounding_core.layers import Params
from vptsl_jax.model import VPTSLConfig, init_vptsl
from vptsl_jax.passage import TextEncoder
from vptsl_jax.sentences import SentenceEncoder

RUN = "VPTSL run"
_SENTENCE_TOKENIZER = "sentence_tokenizer.json"


def sentence_encoder(config: VPTSLConfig, encode: TextEncoder, params: Params) -> SentenceEncoder | None:
    if config.sentences and encode.for_sentences:
        return SentenceEncoder(config.sentences, encode.for_sentences, params["sentences"])
    return None


def parameter_shapes(config: VPTSLConfig) -> Params:
    return jax.eval_shape(partial(init_vptsl, config), jax.random.key(0))


def read_description(run: Path) -> tuple[VPTSLConfig, TextEncoder]:
    if folder_kind(run) != RUN:
        raise InputError(f"{run}: not the folder of a VPTSL run")
    path = run / "model" / "config.json"
    config = parse_config(VPTSLConfig, read_json(path), path)
    sentences = read_tokenizer(path.with_name(_SENTENCE_TOKENIZER)) if config.sentences else None
    return config, TextEncoder(read_tokenizer(path.with_name("tokenizer.json")), sentences)


def write_description(folder: Path, config: VPTSLConfig, encode: TextEncoder) -> None:
    write_json(folder / "config.json", dataclasses.asdict(config))
    encode.tokenizer.save(str(folder / "tokenizer.json"))
    if encode.for_sentences:
        encode.for_sentences.tokenizer.save(str(folder / _SENTENCE_TOKENIZER))
