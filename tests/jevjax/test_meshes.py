import dataclasses
import json

import jax
import numpy as np
import pytest

import jevjax
from benchmarks.published import qwen_4b, qwen_35b
from grounding_core.padding import stack_padded
from grounding_core.settings import MeshSettings
from grounding_core.training.budget import stage_budget
from grounding_core.training.task import Stage
from jevjax.examples import packed_row
from jevjax.model import VideoJev, parameter_shapes
from jevjax.objective import Objective
from jevjax.recipes import RECIPES
from jevjax.task import VideoJevTask
from tests import meshes
from tests.jevjax import tiny


def small_step(changes):
    """With packed rows, and a last row of padding. The eight heads share two key heads."""
    heads = {"num_attention_heads": 8, "linear_num_key_heads": 8, "linear_num_value_heads": 8}
    config = tiny.config(layer_types=("linear_attention", "full_attention"), vocab_size=8192, **heads, **changes)
    rows = [
        packed_row([tiny.example(2, row + 9 * n, tiny.QUESTIONS[n:][:1]) for n in range(1 + row % 2)])
        for row in range(7)
    ]
    rates = {"language": 1e-3, "head": 1e-3}
    stage = Stage(name="joint", learning_rates=rates, loss=Objective(VideoJev(config), 2.0), epochs=1)
    shapes, params = (
        {group: tree[group] for group in rates} for tree in (parameter_shapes(config), tiny.random_params(config))
    )
    return stage, shapes, params, stack_padded(rows, 8)


def check(changes, assertion, *more):
    assertion(*small_step(changes), *more)


def test_every_kind_of_mesh_gives_one_devices_loss_and_gradients():
    kinds = {name: meshes.MESHES[name] for name in ("data", "fsdp", "tensor", "sequence")}
    assert meshes.on_devices(8, check, {}, meshes.assert_meshes_agree, kinds) is None


def test_expert_parallelism_gives_one_devices_loss_and_gradients():
    kinds = {"experts": meshes.MESHES["experts"], "mixed": MeshSettings(sequence=2, experts=2, tensor=2)}
    assert meshes.on_devices(8, check, tiny.EXPERTS, meshes.assert_meshes_agree, kinds) is None


@pytest.mark.parametrize("assertion", [meshes.assert_fsdp_holds_an_eighth, meshes.assert_pmap_agrees])
def test_on_eight_devices(assertion):
    assert meshes.on_devices(8, check, {}, assertion) is None


def ask(checkpoint, clip):
    model = jevjax.load(checkpoint)
    return model.compiled.mesh.size, model.encode(clip).ground("it").logits


def test_asking_uses_all_devices(checkpoint, clip):
    devices, logits = meshes.on_devices(4, ask, checkpoint, clip)
    assert devices == 4
    np.testing.assert_allclose(logits, ask(checkpoint, clip)[1], atol=1e-4)


@pytest.fixture(params=[("videojev-4b", qwen_4b()), ("videojev-35b", qwen_35b())], ids=["4b", "35b"])
def paper(request, tmp_path):
    name, config = request.param
    (tmp_path / "config.json").write_text(json.dumps(config))
    recipe = dataclasses.replace(RECIPES[name], model=str(tmp_path), plan=True, dtype="bfloat16")
    task = VideoJevTask(recipe)
    return task, task.stages[-1], recipe


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_papers_step_lowers_for_64_devices(paper, platform, monkeypatch):
    """cuDNN cannot be lowered without a card, so CUDA gets the blockwise attention that packed rows take anyway."""
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu" if platform == "tpu" else "gpu")
    module = meshes.lower_step(*paper, 64, platform).mlir_module()
    assert "tensor<8x196608x" in module and "196608x196608" not in module
    assert ("splash" in module) == (platform == "tpu")
    assert platform == "tpu" or "ragged_dot" not in module


def test_the_papers_step_fits_its_devices(paper):
    assert stage_budget(*paper).total < 0.9 * 80e9
