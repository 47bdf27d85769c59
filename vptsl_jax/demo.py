"""The tiny DeBERTa that the demo starts from, written as `convert` would write a real one."""

from pathlib import Path

import flax.linen as nn
import jax
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from grounding_core.cache import cache_folder
from grounding_core.datasets import read_labels
from vptsl_jax.encoders import init_encoder
from vptsl_jax.encoders.deberta import DebertaConfig
from vptsl_jax.pretrained import write_encoder


def demo_encoder() -> Path:
    raise NotImplementedError
