import os
import resource
import shutil
import signal
import threading
import time
from unittest import mock

import chex
import numpy as np

from grounding_core.commands import user_facing
from grounding_core.training.loop import Trainer
from grounding_core.training.step import TrainStep
from tests.grounding_core import toy
from tests.processes import on_devices


def after_step(step, action):
    record = Trainer._record

    def record_and_act(self, done, *rest):
        record(self, done, *rest)
        if done == step:
            action(self)

    return mock.patch.object(Trainer, "_record", record_and_act)


def kill(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def train_until_killed(recipe, moment):
    def kill_while_saving():
        while not any(recipe.out.glob("checkpoints/*tmp*/params*/*")):
            time.sleep(0.001)
        kill()

    def start(step, params, start=TrainStep.start):
        if "body" in step._stage.learning_rates:
            while 3 not in toy.saved_steps(recipe.out):
                time.sleep(0.001)
            kill()
        return start(step, params)

    if moment == "between stages":
        trap = mock.patch.object(TrainStep, "start", start)
    elif moment == "saving":
        trap = after_step(2, lambda _: threading.Thread(target=kill_while_saving).start())
    else:
        steps_on, delay = moment
        done = max(toy.saved_steps(recipe.out), default=0)
        trap = after_step(min(done + steps_on, 9), lambda _: threading.Timer(delay, kill).start())
    with trap, after_step(9, lambda _: time.sleep(60)):
        recipe.train()


def test_ten_kills_change_no_bit(finished, tmp_path):
    recipe, random = finished.but(out=tmp_path, save_minutes=0), np.random.default_rng(0)
    assert on_devices(1, train_until_killed, recipe, "saving") == -signal.SIGKILL
    assert any(tmp_path.glob("checkpoints/*tmp*"))
    assert on_devices(1, train_until_killed, recipe, "between stages") == -signal.SIGKILL
    assert toy.saved_steps(tmp_path)[-1] == 3
    for _ in range(8):
        moment = int(random.integers(1, 3)), random.uniform(0, 0.1)
        assert on_devices(1, train_until_killed, recipe, moment) == -signal.SIGKILL
    recipe.train()
    chex.assert_trees_all_equal(toy.weights(tmp_path), toy.weights(finished.out))
    assert toy.predictions(tmp_path) == toy.predictions(finished.out)
    assert sorted(path.name for path in tmp_path.glob("checkpoints/*")) == list(map(str, toy.saved_steps(finished.out)))


def test_a_checkpoint_that_a_kill_left_half_deleted_does_no_harm(finished, tmp_path):
    recipe = finished.but(out=shutil.copytree(finished.out, tmp_path / "run"), test=False)
    (recipe.out / "checkpoints/1").mkdir()
    shutil.copytree(recipe.out / "checkpoints/9/params", recipe.out / "checkpoints/2/params")
    recipe.train()
    assert toy.predictions(recipe.out) == toy.predictions(finished.out)[:4]


def train_until_terminated(recipe):
    with after_step(5, lambda _: os.kill(os.getpid(), signal.SIGTERM)):
        recipe.train()


def test_sigterm_saves_the_step_in_hand(finished, tmp_path):
    recipe = finished.but(out=tmp_path, test=False)
    assert on_devices(1, train_until_terminated, recipe) == 128 + signal.SIGTERM
    assert toy.saved_steps(tmp_path) == [3, 5]
    assert on_devices(1, recipe.train)["validation"]["n"] == 4
    chex.assert_trees_all_equal(toy.weights(tmp_path), toy.weights(finished.out))


def train_on_a_filling_disk(recipe, log):
    def fill(trainer):
        assert trainer.checkpoints.last == 3
        # Room for the curves and this log, but not for the weights.
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 2)
    with after_step(5, fill), user_facing("train"):
        recipe.train()


def test_a_full_disk_ends_in_one_line_and_leaves_the_checkpoint_before(finished, tmp_path):
    recipe = finished.but(out=tmp_path / "run", test=False)
    assert on_devices(1, train_on_a_filling_disk, recipe, tmp_path / "log") == 1
    log = (tmp_path / "log").read_text()
    assert "Traceback" not in log
    assert log.endswith(
        f"\ntrain: {recipe.out}/checkpoints: could not save; earlier checkpoints are kept: File too large\n"
    )
    assert toy.saved_steps(recipe.out) == [3]
    assert on_devices(1, recipe.train)["validation"]["n"] == 4
    chex.assert_trees_all_equal(toy.weights(recipe.out), toy.weights(finished.out))
