"""Our side of the DeBERTa rows."""

from functools import partial

import jax
import numpy as np

from benchmarks.jax_side import random_params, training
from benchmarks.measuring import Setting, Work
from benchmarks.published import DEBERTA_BASE, DEBERTA_LARGE
from benchmarks.vptsl_inputs import FEATURE_WIDTH, vptsl_batch
from grounding_core.layers import lean_jit
from vptsl_jax.encoders import init_encoder, make_encoder
from vptsl_jax.encoders.deberta import DebertaConfig
from vptsl_jax.encoders.names import tensor_names
from vptsl_jax.model import VPTSL, VPTSLConfig, init_vptsl
from vptsl_jax.objective import Objective


def _flops(config: DebertaConfig, tokens: int) -> float:
    """The linear maps, the content attention, and each token against the relative embeddings that it can reach."""
    width, buckets = config.hidden_size, min(2 * config.position_buckets, 2 * tokens)
    linear = tokens * (4 * width + 2 * config.intermediate_size) * width
    return 2 * config.num_hidden_layers * (linear + 2 * tokens * (tokens + buckets) * width)


def forward(setting: Setting, tokens: int) -> Work:
    config, ids = DebertaConfig(**DEBERTA_LARGE), vptsl_batch(tokens)["tokens"][0]
    shapes = jax.eval_shape(partial(init_encoder, config), jax.random.key(0))
    params = random_params(shapes, partial(tensor_names, config), setting.dtype)
    encode = lean_jit(make_encoder(config, setting.dtype).apply)
    return Work(
        [lambda: np.asarray(encode({"params": params}, ids, ids, np.array([tokens])))], flops=_flops(config, tokens)
    )


def train(setting: Setting, tokens: int) -> Work:
    encoder, batch = DebertaConfig(**DEBERTA_BASE), vptsl_batch(tokens)
    config = VPTSLConfig(encoder=encoder, window=tokens, overlap=0, feature_width=FEATURE_WIDTH)
    shapes = jax.eval_shape(partial(init_vptsl, config), jax.random.key(0))

    def names(path: str) -> np.ndarray:
        return tensor_names(encoder, path.removeprefix("encoder.")) if path.startswith("encoder.") else np.array(path)

    loss, with_dropout = Objective(VPTSL(config, setting.dtype), 0.1), batch | {"seed": np.ones(1, np.uint32)}
    return training(
        loss, shapes, random_params(shapes, names, "float32"), batch, with_dropout, 3 * _flops(encoder, tokens)
    )
