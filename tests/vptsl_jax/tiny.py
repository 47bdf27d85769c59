"""Tiny models, and the files that users would give them."""

import json

import flax.linen as nn
import jax
import numpy as np

from grounding_core.records import Cue
from vptsl_jax.demo import word_tokenizer
from vptsl_jax.encoders.bert import BertConfig
from vptsl_jax.encoders.deberta import DebertaConfig
from vptsl_jax.passage import TextEncoder

WORDS = ("crop", "layer", "brush", "mask", "blur", "export", "select", "undo")
ENCODE = TextEncoder(word_tokenizer(WORDS))
SIZES = {
    "vocab_size": 32,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}
DEBERTA = DebertaConfig(**SIZES)
BERT = BertConfig(**SIZES, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)


def random_like(shapes, seed=0):
    """Weights with no zero or one among them, made without compiling anything."""
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: random.normal(0, 0.3, leaf.shape).astype(np.float32), nn.unbox(shapes))


def random_cues(count, seed=0):
    random = np.random.default_rng(seed)
    return [Cue(2.0 * n, 2.0 * n + 2, " ".join(random.choice(WORDS, random.integers(1, 5)))) for n in range(count)]


def hugging_face_model(config):
    """The transformers model of the same config, with noise in its biases and norms too."""
    import torch
    import transformers

    values = dict(vars(config))
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(values.pop("model_type"), **values))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def write_srt(path, texts):
    """Two seconds for each text."""
    cues = (f"{n + 1}\n00:00:{2 * n:02},000 --> 00:00:{2 * n + 2:02},000\n{text}\n\n" for n, text in enumerate(texts))
    path.write_text("".join(cues), encoding="utf-8")
    return path


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path
