import os
import signal
from collections import Counter
from unittest import mock

import chex
import jax
import numpy as np
import pytest

from grounding_core import copies, hosts
from grounding_core.errors import InputError
from grounding_core.settings import HostSettings, MeshSettings
from grounding_core.sharding import abstract_mesh
from grounding_core.training.checkpoints import save_tree
from grounding_core.workers import Copyable
from tests.grounding_core import toy
from tests.grounding_core.test_resuming import after_step
from tests.processes import on_devices, on_hosts


def train_and_evaluate(host, recipe, reference, folder):
    read = []

    class Watched(toy.ToyTask):
        def arrays(self, record, example, frozen, random):
            read.append(record.questions[example.questions[0]].id)
            return super().arrays(record, example, frozen, random)

    class Unreadable(toy.ToyTask):
        def arrays(self, *arguments):
            if host.index == 1:
                raise InputError("this video is damaged")
            return super().arrays(*arguments)

    recipe = recipe.but(hosts=host)
    metrics = recipe.train(Watched)
    toy.evaluate(reference, folder / "evaluation", split="test", hosts=host)
    with pytest.raises(InputError, match="this video is damaged"):
        recipe.but(out=folder / "damaged").train(Unreadable)
    terminate_one = after_step(5, lambda _: host.index == 1 and os.kill(os.getpid(), signal.SIGTERM))
    with terminate_one, pytest.raises(SystemExit, match="143"):
        recipe.but(out=folder / "terminated").train()
    if host.index == 1:
        save_tree(folder / "own", toy.load(reference.out).params)
    return metrics, read


@pytest.fixture(scope="module")
def two_hosts(finished, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    return folder, on_hosts(2, 2, train_and_evaluate, finished.but(out=folder / "run"), finished, folder)


def split_predictions(run):
    return [row for row in toy.predictions(run) if row["split"] == "test"]


def test_two_hosts_train_as_one_and_each_reads_its_own_share(finished, two_hosts):
    folder, ((metrics, first), (same_metrics, second)) = two_hosts
    chex.assert_trees_all_close(toy.weights(folder / "run"), toy.weights(finished.out), atol=1e-5)
    assert metrics == same_metrics
    assert Counter(first + second) == {f"train-{index}": 3 for index in range(10)}
    assert (len(first), len(second)) == (18, 12)
    assert len(list((folder / "run/tensorboard").iterdir())) == 1
    assert [row["id"] for row in toy.predictions(folder / "run")] == [
        row["id"] for row in toy.predictions(finished.out)
    ]


def test_two_hosts_evaluate_as_one(finished, two_hosts):
    assert toy.predictions(two_hosts[0] / "evaluation") == split_predictions(finished.out)


def test_any_host_can_save_weights_of_its_own(finished, two_hosts):
    chex.assert_trees_all_equal(toy.restore(two_hosts[0] / "own"), toy.load(finished.out).params)


def test_sigterm_on_one_host_saves_on_all_and_the_run_goes_on_over_another_mesh(finished, two_hosts):
    recipe = finished.but(out=two_hosts[0] / "terminated", mesh=MeshSettings(tensor=2), test=False)
    assert toy.saved_steps(recipe.out) == [3, 5]
    on_devices(8, recipe.train)
    chex.assert_trees_all_close(toy.weights(recipe.out), toy.weights(finished.out), atol=1e-5)


def evaluate_on(recipe, out, devices_each):
    used = []

    def predictor(params):
        used.append({device.id for device in params["body"]["up"]["weight"].devices()})
        assert params["body"]["up"]["weight"].addressable_shards[0].data.shape == (2, 32 // devices_each, 16)
        return toy.predictor(params)

    model = toy.load(recipe.out)
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(model.params))
    device = mock.Mock(**{"memory_stats.return_value": {"bytes_limit": 4 * size / devices_each}})
    with mock.patch.object(jax, "local_devices", return_value=[device] * jax.device_count()):
        chosen = copies.devices_per_copy(model.params)
    with mock.patch("grounding_core.workers.devices_per_copy", return_value=chosen):
        toy.evaluate(recipe, out, lambda _: Copyable(model.params, predictor), split="test")
    return used


@pytest.mark.parametrize("devices", [2, 8])
def test_155_questions_give_the_same_predictions_on_any_number_of_devices(finished, tmp_path, devices):
    assert on_devices(devices, evaluate_on, finished, tmp_path, 1) == [{device} for device in range(devices)]
    assert [row["id"] for row in toy.predictions(tmp_path)] == [f"test-{index}" for index in range(155)]
    assert toy.predictions(tmp_path) == split_predictions(finished.out)


def test_a_model_too_large_for_one_device_is_evaluated_sharded(finished, tmp_path):
    assert on_devices(4, evaluate_on, finished, tmp_path, 2) == [{0, 1}, {2, 3}]
    intervals = [[row["interval"] for row in split_predictions(run)] for run in (tmp_path, finished.out)]
    np.testing.assert_allclose(*intervals, atol=1e-5)


def test_only_a_run_that_asks_starts_jax_distributed():
    with mock.patch.object(jax.distributed, "initialize") as initialize, mock.patch.object(signal, "signal"):
        hosts.join_hosts(HostSettings())
        hosts.join_hosts(HostSettings(auto=True))
        hosts.join_hosts(HostSettings(coordinator="127.0.0.1:1", count=2, index=1))
        assert initialize.call_args_list == [
            mock.call(None, None, None, cluster_detection_method=None),
            mock.call("127.0.0.1:1", 2, 1, cluster_detection_method="deactivate"),
        ]
        initialize.side_effect = ValueError("coordinator_address should be defined.")
        with pytest.raises(InputError, match="no cluster found"):
            hosts.join_hosts(HostSettings(auto=True))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"count": 2}, "go together"),
        ({"coordinator": "first", "count": 2, "index": 0}, "ADDRESS:PORT"),
        ({"coordinator": "first:1", "count": 2, "index": 2}, "hosts.index must be between 0 and 1"),
    ],
)
def test_incomplete_host_settings_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        HostSettings(**settings)


def test_a_preferred_mesh_shrinks_and_a_demanded_one_is_refused():
    preferred = MeshSettings(sequence=8, experts=4, shrink=True)
    shapes = {devices: tuple(abstract_mesh(preferred, devices).shape.values()) for devices in (1, 6, 16, 64)}
    assert shapes == {1: (1, 1, 1, 1, 1), 6: (1, 3, 1, 2, 1), 16: (1, 1, 2, 8, 1), 64: (1, 2, 4, 8, 1)}
    with pytest.raises(InputError, match="tensor 3 does not divide the 8 device"):
        abstract_mesh(MeshSettings(tensor=3), 8)
