from unittest import mock

import pytest

from grounding_core.errors import InputError
from grounding_core.workers import Copyable
from tests.grounding_core import toy


def test_an_interrupted_evaluation_goes_on_where_it_stopped(finished, tmp_path):
    asked, predict = [], toy.predictor(toy.load(finished.out).params)

    def interrupted_once(record):
        asked.append(record.key)
        if len(asked) == 4:
            raise KeyboardInterrupt
        return predict(record)

    def load(_):
        return Copyable({}, lambda _: interrupted_once)

    with pytest.raises(KeyboardInterrupt):
        toy.evaluate(finished, tmp_path, load, split="test")
    with pytest.raises(InputError, match="split was test and is now validation"):
        toy.evaluate(finished, tmp_path, split="validation")
    metrics = toy.evaluate(finished, tmp_path, load, split="test")
    assert asked == [f"test{video}" for video in (0, 1, 2, 3, *range(3, 91))]
    assert toy.predictions(tmp_path) == toy.predictions(finished.out)[4:]
    assert toy.evaluate(finished, tmp_path, lambda _: pytest.fail("nothing is left"), split="test") == metrics


def test_a_split_of_another_name_can_be_asked_for_and_is_otherwise_reported(finished, tmp_path):
    data = toy.write_data(tmp_path, hard=3)
    assert toy.evaluate(finished, tmp_path / "hard", data=data, split="hard")["hard"]["n"] == 3
    with mock.patch("grounding_data.jsonl.logger") as logger:
        toy.evaluate(finished, tmp_path / "validation", data=data, split="validation")
    assert "the split 'hard' is none of" in logger.warning.call_args.args[1]
