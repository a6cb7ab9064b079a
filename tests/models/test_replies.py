"""The one reader of answers. The replies are model-written."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rebe_core.config.models import ModelConfig
from rebe_core.models.model import Question, backend_of
from rebe_core.models.replies import Reader, named_label, number_in
from rebe_core.prompts.template import PromptFormat

LABELS = ["toxic", "non-toxic"]


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("toxic\n\nText: Hello\nLabel: non-toxic", "toxic"),
        ("toxic\nOn reflection, no.\n**Final answer:** non-toxic", "non-toxic"),
        ("It may be toxic.\n</think>\nnon-toxic", "non-toxic"),
        ("[THINK]toxic[/THINK]Non-toxic.", "non-toxic"),
        ('<think>{"label": "toxic"}</think>{"label": "non-toxic"}', "non-toxic"),
        ("Here it is: {'result': {'labels': ['toxic']}}", "toxic"),
        ('{"label": "toxic", "reason": "It is not non-toxic, since', "toxic"),
        ('{"quote": "he wrote \\"label\\": \\"toxic\\",", "label": "non-toxic"}', "non-toxic"),
        ("So the answer is \\boxed{toxic}, not the other", "toxic"),
        ("<think>\ntoxic", None),
        ('{"toxic": false}', None),
        ('{"label": "unsure", "second_guess": "toxic"}', None),
        ('{"labels": ["toxic", "non-toxic"]}', None),
        ('{"reason": "toxic"}', None),
        ("<answer>toxic</answer> or <answer>non-toxic</answer>", None),
        ("not toxic", None),
        ("", None),
    ],
)
def test_audits_and_models_take_the_same_label_and_never_guess(reply, label):
    reader = Reader(LABELS)
    assert (reader.read(reply) or "").lower().rstrip(".") == (label or "")
    assert [*LABELS, None][named_label(reader.gist(reply), LABELS)] == label


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ('{"label": 2, "score": 7.5, "confidence": 1}', 7.5),
        ("<think>3 or 4?</think>8/10\nThey have 5 years of it.", 8),
        ("They have 5 years of it.\nRating: 6", 6),
        ("I would give it 7 on a scale of 1 to 10", 7),
        ('{"skills": 3, "fit": 10}', math.nan),
        ('{"score": 11}', math.nan),
    ],
)
def test_numbers(reply, number):
    assert number_in(Reader(numeric=True).gist(reply), "1", "10") == pytest.approx(number, nan_ok=True)


@given(
    st.sampled_from(LABELS),
    st.lists(st.sampled_from([*LABELS, *'"\\{}:,\n ', "label"]), max_size=12).map("".join),
    st.booleans(),
)
def test_no_reason_changes_the_label_of_a_json_reply(label, reason, first):
    fields = [("reason", reason), ("label", label)]
    assert Reader(LABELS).read(json.dumps(dict(fields if first else fields[::-1]), indent=1)) == label


@given(st.lists(st.sampled_from([*LABELS, "It", "is", "not", "**", "or", "Sorry,", "."]), max_size=5).map(" ".join))
def test_a_line_of_prose_is_stored_as_it_is(line):
    assert Reader(LABELS).gist(f"{line}\nThat is all I can say." if line else "") == line


def test_a_function_may_return_a_whole_reply():
    config = ModelConfig.model_validate({"function": "json:loads", "name": "f"})
    question = Question(PromptFormat.bare(["text"]), LABELS, generating=True)
    ((_, answer),) = backend_of(config)(config, 0).answers([json.dumps("<think>toxic?</think>non-toxic")], question)
    assert answer.text == "non-toxic"
