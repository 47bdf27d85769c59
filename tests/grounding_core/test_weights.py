import chex
import jax
import numpy as np
import pytest

from grounding_core.errors import InputError
from grounding_core.sharding import local_mesh, place
from grounding_core.weights import StoredTensor, load_weights, open_tensors, save_weights
from tests.grounding_core import toy


def table(path):
    stacked = path.startswith("body.")
    return np.array([path.replace("body", f"layers.{layer}") for layer in range(2)] if stacked else path)


@pytest.fixture
def stored(tmp_path):
    target, random = place(jax.eval_shape(toy.init), local_mesh()), np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: random.normal(size=leaf.shape[::-1]).astype(np.float32).T, target)
    save_weights(params, table, tmp_path / "model.safetensors")
    return open_tensors(tmp_path), target, params


def test_weights_come_back_as_saved_with_their_layers_stacked(stored, tmp_path):
    tensors, target, params = stored
    assert tensors["layers.1.up.weight"].shape == (32, 16)
    chex.assert_trees_all_equal(load_weights(tensors, target, table, source=tmp_path), params)
    narrow = load_weights(
        tensors | {"pooler.bias": None}, target, table, source=tmp_path, unused="pooler", dtype="bfloat16"
    )
    chex.assert_trees_all_equal(narrow, jax.tree.map(lambda leaf: leaf.astype("bfloat16"), params))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"layers.1.up.weight": None}, "tensor layers.1.up.weight is missing$"),
        ({"layers.2.up.weight": (32, 16)}, "tensor layers.2.up.weight is unknown$"),
        ({"head.bias": (2,)}, r"tensor head.bias has shape \(2,\), where the config needs \(1,\)$"),
        ({"head.bias": None, "head.b": (1,)}, r"head.bias is missing \(and 1 more\)"),
    ],
)
def test_every_tensor_is_accounted_for(stored, tmp_path, changes, cause):
    tensors = stored[0] | {name: shape and StoredTensor(shape, None) for name, shape in changes.items()}
    with pytest.raises(InputError, match=cause):
        load_weights({name: tensor for name, tensor in tensors.items() if tensor}, stored[1], table, source=tmp_path)


def test_absent_or_cut_files_are_named(stored, tmp_path):
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InputError, match="safetensors: not readable"):
        open_tensors(tmp_path)
    with pytest.raises(InputError, match="no weights"):
        open_tensors(tmp_path / "elsewhere")
