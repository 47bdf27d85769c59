import math

import pytest

from grounding_core.errors import InputError
from grounding_core.questions import bare_options, check_question, lettered_options
from grounding_core.records import Question


@pytest.mark.parametrize("options", [["A. salt", "B. sugar"], ["A.salt", "B.  sugar"], ["(A) salt", "B) sugar"]])
def test_letters_are_stripped(options):
    assert bare_options(options) == ("salt", "sugar")


@pytest.mark.parametrize("options", [["Elvis", "B. B. King"], ["B. x", "A. y"], ["A.", "B."], ["A cat", "B cat"], []])
def test_letters_stay_unless_each_option_has_its_own(options):
    assert bare_options(options) == tuple(options)


def test_lettering_goes_on_past_z_and_can_be_undone():
    options = tuple(f"option {number}" for number in range(703))
    lettered = lettered_options(options)
    assert [lettered[i].split()[0] for i in (0, 25, 26, 27, 701, 702)] == ["A.", "Z.", "AA.", "AB.", "ZZ.", "AAA."]
    assert bare_options(lettered) == options


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"query": " \n"}, "query is blank"),
        ({"options": ("a",)}, "two options"),
        ({"options": ("a", " ")}, "option B is blank"),
        ({"options": ("a", "b"), "answer_index": 2}, "out of range"),
        ({"options": ("a", "b"), "answer_index": -1}, "out of range"),
        ({"spans": ((0, 1), (5, 2))}, "reversed"),
        ({"spans": ((-1, 2),)}, "negative"),
        ({"spans": ((0, math.nan),)}, "non-finite"),
    ],
)
def test_faulty_questions_are_refused(fields, cause):
    with pytest.raises(InputError, match=cause):
        check_question(Question(**{"id": "0", "query": "when?", **fields}))


def test_labels_are_optional_and_control_tokens_are_text():
    check_question(Question("0", "a <|decide|> b"))
    check_question(Question("0", "which?", options=("a", "b")))
