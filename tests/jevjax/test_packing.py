import dataclasses

import jax
import numpy as np
import pytest

from grounding_core.padding import stack_padded
from jevjax.examples import packed_row
from jevjax.model import VideoJev
from jevjax.objective import Objective
from tests.jevjax import tiny


@pytest.mark.parametrize("changes", [{}, tiny.EXPERTS], ids=["dense", "experts"])
def test_packing_padding_and_companions_change_nothing(changes):
    config = tiny.config(layer_types=("linear_attention", "full_attention") * 2, **changes)
    params, objective = tiny.random_params(config), Objective(VideoJev(config), 2.0)
    # The second fills its chunks exactly, so that no padding lies between it and the third.
    longer = [dataclasses.replace(tiny.QUESTIONS[0], query="the" + " red" * 7 + " square"), tiny.QUESTIONS[1]]
    examples = [tiny.example(9, 0), tiny.example(7, 1, longer), tiny.example(2, 2)]
    assert len(examples[1]["ids"]) % 64 == 0

    @jax.jit
    def run(batch):
        return objective.logits(params, batch), objective(params, batch)

    def real_logits(rows, count):
        batch = stack_padded([packed_row(row) for row in rows], count)
        logits, loss = run(batch)
        return np.asarray(logits)[batch["mask"]], (loss.total, loss.count)

    packed, separate = real_logits([examples], 1), real_logits([[example] for example in examples], 4)
    assert packed[0].std() > 0.1 and packed[1][1] == 6
    np.testing.assert_allclose(packed[0], separate[0], atol=1e-4)
    np.testing.assert_allclose(packed[1], separate[1], rtol=1e-5)
