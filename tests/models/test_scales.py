import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rebe_core.models.scales import numbers, scores_of_answers

STEPS = [str(step) for step in range(-2, 11)]


@given(st.floats(-2, 10))
def test_a_written_number_is_the_mean_of_its_scores(value):
    written = np.format_float_positional(value, trim="-")
    assert numbers(scores_of_answers([written], STEPS), STEPS)[0] == pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize(
    ("answer", "value"),
    [
        ("7/10", 7),
        ("**Score: 7.5** out of 10", 7.5),
        ("7,5", 7.5),
        ("On a scale of 1 to 10, I give it 3.", 3),
        ("10", 10),
        ("11", math.nan),
        ("6 or 7", math.nan),
        ("I cannot rate people.", math.nan),
        ("(refused) rule 7", math.nan),
    ],
)
def test_an_answer_has_one_number_within_the_scale_or_none(answer, value):
    np.testing.assert_allclose(numbers(scores_of_answers([answer], STEPS[3:]), STEPS[3:]), [value])
