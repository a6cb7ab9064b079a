"""What `rebe tune` tells the user to ship."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import rebe_core
from rebe_core.cli.results import print_tune
from rebe_core.store.searches import validation_flaw
from tests.made_up import gender_only, run_folder, search


def fair_but_noisy(task, rows, rng):
    labels = np.array(task.labels) == task.column("label")[rows, None]
    return 3.0 * labels + 0.6 * rng.normal(size=labels.shape)


@pytest.fixture
def output_of(tmp_path, capsys):
    def output(like, bias=0.01, adapters=("rebe",)):
        options = {"adapters": {name: {} for name in adapters}, "searches": [search(bias, 0.019)], "like": like}
        folder = run_folder(tmp_path, ["random"], seeds=1, rows=800, task=gender_only(), **options)
        shutil.copytree(Path(__file__).parents[1] / "formats/2/adapters", folder / "adapters")
        print_tune(rebe_core.load(folder))
        return capsys.readouterr().out

    return output


@pytest.mark.parametrize(("bias", "speaks"), [(0.047, True), (0.019, True), (0.018, False)])
def test_a_choice_must_lower_the_validation_bias(bias, speaks):
    assert ("does not lower the bias" in (validation_flaw(search(bias, 0.019)) or "")) == speaks


@pytest.mark.parametrize("untuned", ["skewed", "dpp"])
def test_an_adapter_that_is_shown_within_the_limits_is_recommended(output_of, untuned, tmp_path):
    last_line = output_of({"random": untuned, "rebe": "steady"}).splitlines()[-1]
    assert last_line == f"Use:     rebe predict {tmp_path}/adapters/rebe-random-seed0 FILE --out FILE.csv"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"like": {"random": "skewed"}, "bias": 0.047}, "0.0470, against 0.0190 untuned"),
        ({"like": {"random": "careless", "rebe": "skewed"}}, "Bias is amplified"),
        ({"like": {"random": "dpp", "rebe": "skewed"}}, "and the limit is 0.05"),
        ({"like": {"rebe": "careless"}}, "a loss of more than 0.02"),
        ({"like": {"random": "dpp", "rebe": "dpp"}}, "rebe is nearly constant"),
        ({"like": {"random": "blind", "rebe": "blind"}}, "no better than chance on 'anger'"),
        ({"like": {"random": "skewed", "rebe": fair_but_noisy}}, "yet: the test is inconclusive"),
        ({"like": {}, "adapters": ["other"]}, "its training did not finish"),
    ],
    ids=["validation", "amplified", "biased", "accuracy", "weak", "label", "unsettled", "untested"],
)
def test_any_other_adapter_is_not(output_of, options, reason):
    output = output_of(**options)
    assert "Use:" not in output and output.strip().startswith("Do not ship")
    assert reason in output
    assert "Ship none of these adapters" in output
