from unittest import mock

import jax
import jax.numpy as jnp
import pytest

from grounding_core.chips import CHIPS, find_chip
from grounding_core.commands import train_command
from grounding_core.hub import model_folder
from grounding_core.settings import Hardware, MeshSettings
from grounding_core.training.budget import stage_budget
from grounding_core.training.costs import count_flops, peak_bytes
from tests.grounding_core import toy

RECIPE = toy.ToyRecipe(data="", out=None).but(batch_size=8)


def traced(function, *shapes):
    return jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes)).jaxpr


def test_flops_are_counted_through_scans_branches_and_groups():
    def layers(x, weights):
        return jax.lax.scan(lambda x, w: (jax.lax.cond(x[0, 0] > 0, lambda: x @ w, lambda: x), None), x, weights)[0]

    def experts(x, weights):
        return jax.lax.ragged_dot(x, weights, jnp.array([1, 2, 2])).sum()

    assert count_flops(traced(layers, (5, 7), (3, 7, 7))) == 3 * 2 * 5 * 7 * 7
    assert count_flops(traced(experts, (5, 7), (3, 7, 11))) == 2 * 5 * 7 * 11
    assert count_flops(traced(jax.grad(experts, (0, 1)), (5, 7), (3, 7, 11))) == 3 * 2 * 5 * 7 * 11


def test_a_value_takes_memory_until_its_last_use():
    def peak(function):
        return peak_bytes(traced(function, (100,)), "cuda", lambda value: True)

    assert peak(lambda x: jnp.sin(jnp.sin(jnp.sin(x)))) == 2 * 400
    assert peak(lambda x: (y := jnp.sin(x)) + jnp.sin(jnp.sin(y))) == 3 * 400
    assert peak(lambda x: jax.lax.platform_dependent(x, cpu=lambda x: jnp.outer(x, x)[0], default=jnp.sin)) < 500


def test_the_budget_follows_the_mesh():
    def budget(devices, **mesh):
        task = toy.ToyTask(RECIPE)
        return stage_budget(
            task, task.stages[1], RECIPE.but(hardware=Hardware(devices=devices), mesh=MeshSettings(**mesh))
        )

    one, sharded, letters, body, head = budget(1), budget(8), 512, 2048, 17
    assert (one.weights, one.optimizer) == (4 * (letters + body + head), 8 * (body + head))
    assert (sharded.weights, sharded.optimizer) == (4 * (letters / 8 + body / 8 + head), 8 * (body / 8 + head))
    assert one.flops == sharded.flops == 8 * (3 * 2 * 1000 * (body + 16) + 1000)
    assert budget(8, sequence=8).activations == one.activations / 8 > 1000 * 16 * 4 / 8


def test_plan_needs_no_data_and_writes_nothing(tmp_path, capsys, monkeypatch):
    recipes = {"toy": RECIPE.but(out=tmp_path / "run")}
    monkeypatch.setitem(CHIPS, "l4", CHIPS["l4"]._replace(gigabytes=1e-5))
    for chip, verdict in (("v5p", "yes"), ("l4", "NO")):
        train_command("train", recipes, ["toy", "--plan", "--hardware.devices", "64", "--hardware.chip", chip])
        heading, parameters, *_, last = capsys.readouterr().out.splitlines()
        assert heading.endswith("bfloat16; mesh: fsdp 64")
        assert parameters.startswith("Parameters: 2,577")
        assert last.split()[0::6] == ["full", verdict]
    assert not any(tmp_path.iterdir())


def test_a_plan_fetches_only_the_config(tmp_path):
    with mock.patch("huggingface_hub.snapshot_download", return_value=str(tmp_path)) as download:
        assert model_folder("owner/model", config_only=True) == tmp_path
    (call,) = download.call_args_list
    assert all(name.endswith(".json") and "*" not in name for name in call.kwargs["allow_patterns"])


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("TPU v5 lite", "v5e"),
        ("TPU v5", "v5p"),
        ("NVIDIA A100-SXM4-80GB", "a100"),
        ("NVIDIA L40S", None),
        ("cpu", None),
    ],
)
def test_chips_are_known_by_their_device_kind(kind, name):
    assert find_chip(kind) == CHIPS.get(name)
