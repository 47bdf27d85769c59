import dataclasses
import json
import os
import struct
import subprocess
import sys
from collections import defaultdict

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
from filelock import FileLock
from tensorboardX.proto.event_pb2 import Event

from grounding_core.chips import Chip
from grounding_core.commands import user_facing
from grounding_core.errors import InputError
from grounding_core.settings import LoraSettings, MeshSettings, TrainingSettings
from grounding_core.training import loop
from grounding_core.training.checkpoints import Checkpoints, Validation, best_checkpoint
from grounding_core.training.optimizer import schedule
from grounding_core.training.step import TrainState
from tests.grounding_core import toy


def curves(run):
    found = defaultdict(dict)
    for path in sorted((run / "tensorboard").iterdir()):
        rest = path.read_bytes()
        while rest:
            (size,) = struct.unpack("Q", rest[:8])
            event, rest = Event.FromString(rest[12 : 12 + size]), rest[16 + size :]
            for value in event.summary.value:
                found[value.tag][event.step] = value.simple_value
    return found


def changed_groups(before, after):
    same = {group: all(map(np.array_equal, *map(jax.tree.leaves, (before[group], after[group])))) for group in after}
    return {group for group in same if not same[group]}


def test_a_run_learns_and_reports(finished):
    metrics = json.loads((finished.out / "metrics.json").read_text())
    assert {split: metrics[split]["n"] for split in metrics} == {"validation": 4, "test": 155}
    found = curves(finished.out)
    for name in ("loss", "squares", "gradient_norm", "tokens_per_second"):
        assert list(found[f"train/{name}"]) == list(range(1, 10))
        assert min(found[f"train/{name}"].values()) > 0
    assert found["train/loss"][9] < found["train/loss"][1] / 4
    scores = found["validation/mIoU"]
    assert list(scores) == [3, 6, 9]
    assert metrics["validation"]["mIoU"] == pytest.approx(max(scores.values()), abs=0.01)
    assert toy.saved_steps(finished.out) == sorted({max(scores, key=scores.get), 9})


def test_the_microbatch_changes_nothing_and_the_share_of_peak_is_logged(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "find_chip", lambda kind: Chip("cpu", kind, 1, 1))
    finished.but(out=tmp_path, microbatch_size=3, test=False).train()
    chex.assert_trees_all_close(toy.weights(tmp_path), toy.weights(finished.out), atol=1e-5)
    found = curves(tmp_path)
    for name in ("train/loss", "train/gradient_norm"):
        assert found[name] == pytest.approx(curves(finished.out)[name], rel=1e-4)
    assert [0 < share < 1 for share in found["train/share_of_peak_flops"].values()] == [True] * 9


def test_a_non_finite_loss_leaves_the_last_checkpoint_in_which_only_the_first_stage_has_trained(finished, tmp_path):
    class Diverging(toy.ToyTask):
        def arrays(self, record, example, frozen, random):
            arrays = super().arrays(record, example, frozen, random)
            return arrays if "body" in frozen else arrays | {"end": np.array(np.inf, np.float32)}

    with pytest.raises(InputError, match="the loss is inf at step 4; the checkpoint of step 3 is kept"):
        finished.but(out=tmp_path).train(Diverging)
    assert toy.saved_steps(tmp_path) == [3]
    initial = nn.unbox(jax.jit(toy.init)())
    assert changed_groups(initial, toy.weights(tmp_path)) == {"head"}
    assert changed_groups(initial, toy.weights(finished.out)) == {"head", "body"}


def test_only_the_best_and_the_last_checkpoint_are_kept(tmp_path):
    state = TrainState({"w": np.ones(1)}, {}, {"m": np.ones(1)})
    for scores, kept in (({1: 5.0, 2: 9.0, 3: None}, [2, 3]), ({4: 7.0, 5: None}, [2, 5]), ({6: 9.5}, [6])):
        checkpoints = Checkpoints(tmp_path)
        for step, score in scores.items():
            checkpoints.save(step, state, score and Validation(score, [{"id": step}]))
        assert checkpoints.predictions(checkpoints.best) == [{"id": kept[0]}]
        checkpoints.close()
        assert toy.saved_steps(tmp_path) == kept
        assert best_checkpoint(tmp_path).parent.name == str(kept[0])


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"rate": 0.5}, "rate was 0.03 and is now 0.5"),
        ({"seed": 1}, "training.seed was 0 and is now 1"),
        ({"lora": LoraSettings(rank=2)}, "lora.rank was 0 and is now 2"),
    ],
)
def test_changed_settings_are_refused_by_name(finished, changes, named):
    with pytest.raises(InputError, match=f"cannot be resumed, as {named};"):
        finished.but(**changes).train()


def test_changed_data_is_refused(finished, tmp_path):
    with pytest.raises(InputError, match="data_content was"):
        finished.but(data=toy.write_data(tmp_path, train=11)).train()


def test_the_mesh_the_microbatch_the_saving_and_the_place_of_the_data_may_change(finished, tmp_path):
    before = toy.predictions(finished.out)
    changes = {"mesh": MeshSettings(tensor=2, shrink=True), "microbatch_size": 2, "save_minutes": 1.0}
    finished.but(data=toy.write_data(tmp_path, test=155), **changes).train()
    assert toy.predictions(finished.out) == before


def test_a_folder_in_use_or_of_another_kind_is_refused(finished):
    with FileLock(finished.out / ".lock"), pytest.raises(InputError, match="another process is writing"):
        finished.train()
    with pytest.raises(InputError, match="holds something that is no toy run"):
        finished.but(out=finished.out.parent).train()


def test_lines_of_a_split_that_training_would_not_use_are_refused(tmp_path):
    recipe = toy.toy_recipe(tmp_path, tset=2)
    with pytest.raises(InputError, match="the split 'tset' is none of train, validation, test"):
        recipe.train()


@pytest.mark.parametrize("decay", ["cosine", "linear"])
def test_the_rate_rises_and_falls_and_is_never_zero(decay):
    settings = TrainingSettings(batch_size=1, warmup=0.2, decay=decay)
    rates = np.asarray(schedule(settings, 10)(np.arange(10)))
    np.testing.assert_allclose(rates[[0, 1, 2, 6]], [1 / 3, 2 / 3, 1, 0.5], rtol=1e-6)
    assert (np.diff(rates[2:]) < 0).all()
    assert rates[-1] > 0
    assert schedule(dataclasses.replace(settings, warmup=1.0), 1)(0) == 1


@pytest.mark.parametrize(
    ("module", "absent"),
    [("training.step", ["grain", "tensorflow_datasets", "av", "tyro"]), ("commands", ["jax", "numpy", "fsspec"])],
)
def test_imports_stay_light(module, absent):
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); import grounding_core.{module}"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_output_survives_an_ascii_locale():
    program = "from grounding_core.commands import user_facing\nwith user_facing('x'): print('caf\\xe9')"
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | ascii_only)
    assert output == b"caf\\xe9\n"


def test_running_out_of_device_memory_ends_in_one_line():
    with pytest.raises(SystemExit, match=r"^x: RESOURCE_EXHAUSTED.*--plan what fits.$"), user_facing("x"):
        jax.jit(lambda: jax.numpy.ones((2**28, 2**28)))().block_until_ready()
