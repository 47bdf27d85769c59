from collections import Counter

import numpy as np
import pytest

from grounding_core.settings import TrainingSettings
from grounding_core.training.plan import pack, plan_stages
from grounding_core.training.task import Example, Packing, Stage

EXAMPLES = [[Example((q,), 1 + (3 * video + q) % 7) for q in range(video % 4)] for video in range(30)]
ALL = Counter((video, example) for video, examples in enumerate(EXAMPLES) for example in examples)


def plans(*stages, seed=0):
    stages = [Stage(name="stage", learning_rates={}, loss=None, **stage) for stage in stages]
    return plan_stages(stages, EXAMPLES, TrainingSettings(batch_size=4, seed=seed))


def draws(plan, steps=None):
    return [draw for step in steps or plan.steps for row in plan.batch(step) for draw in row]


@pytest.mark.parametrize("packing", [None, Packing(10, None)])
def test_each_epoch_has_every_example_once_in_a_new_order(packing):
    (plan,) = plans({"epochs": 2, "packing": packing})
    half = len(plan.steps) // 2
    first, second = ([draw[:2] for draw in draws(plan, steps)] for steps in (plan.steps[:half], plan.steps[half:]))
    assert Counter(first) == Counter(second) == ALL
    assert first != second
    assert len({draw.seed for draw in draws(plan)}) == 2 * ALL.total()


def test_a_step_depends_on_its_number_and_the_seed_alone():
    (plan,), (again,), (other,) = (plans({"epochs": 3}, seed=seed) for seed in (0, 0, 1))
    assert [plan.batch(step) for step in plan.steps] == [again.batch(step) for step in plan.steps[::-1]][::-1]
    assert [draw[:2] for draw in draws(plan)] != [draw[:2] for draw in draws(other)]


def test_stages_follow_each_other_and_divide_the_videos():
    first, second = plans({"epochs": 1, "videos": (0, 0.2)}, {"epochs": 1, "videos": (0.2, 1)})
    assert (first.steps.start, first.steps.stop) == (0, second.steps.start)
    assert Counter(draw[:2] for draw in draws(first) + draws(second)) == ALL


def test_a_small_dataset_is_repeated_up_to_the_least_steps():
    assert len(plans({"epochs": 1, "min_steps": 50})[0].steps) == 50


def test_pack_places_each_index_once_and_fills_its_rows():
    sizes = [*np.random.default_rng(0).integers(1, 60, 1000), 150]
    rows = pack(sizes, 100)
    assert sorted(index for row in rows for index in row) == list(range(len(sizes)))
    assert rows[-1] == [1000]
    assert max(sum(sizes[index] for index in row) for row in rows[:-1]) <= 100
    assert len(rows) < 1.05 * sum(sizes) / 100


def test_pack_without_a_limit_keeps_even_empty_examples_apart():
    assert pack([0, 0, 3], -1) == [[0], [1], [2]]
