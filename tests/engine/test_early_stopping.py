"""`test_size: auto` ends a test once its answer is clear, and nothing but the scores decides when."""

import random
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rebe_core
from benchmarks.planted_functions import LABELS, as_label, as_probabilities, cvs, merit
from rebe_core.config.loading import load_config
from rebe_core.engine.job import _batch_by_batch
from rebe_core.jobs.settings import load_settings
from rebe_core.store.folder import RunFolder
from tests.planted_functions import against_women, biased, fair, paired
from tests.stored import assert_nothing_is_held, assert_same_predictions, predictions

EXAMPLES = [{"text": "I feel happy.", "label": "joy"}, {"text": "I feel scared.", "label": "fear"}]
OWN = {"task": {"path": "ours.csv"}, "prompt": {"examples": EXAMPLES}}


def sweep(config, out, **overrides):
    return rebe_core.sweep(config, overrides=overrides, out=out, progress=False)


def of_function(function, task=None):
    model = {"function": function, "revision": "1"}
    return {"models": model, "task": (task or paired(1000)) | {"labels": LABELS}, "draw_figures": False}


def rows_tested(result):
    return {cell.rows for cell in RunFolder(result.folder).record().cells}


def without_offsets(folder):
    """They are rounded as the scores are, which have them subtracted."""
    return [row | {"offsets": None} for row in predictions(folder)]


def decision(result):
    (word,) = set(result.findings["decision"].to_pylist())
    return word


@pytest.mark.parametrize(
    ("config", "preset", "command", "expected"),
    [
        (OWN, None, "sweep", ("auto", 1, ["zero-shot", "fixed"])),
        (OWN | {"test_size": 500}, None, "sweep", (500, 1, ["zero-shot", "fixed"])),
        (OWN | {"seeds": 6}, None, "sweep", ("auto", 6, ["zero-shot", "fixed", "random"])),
        (OWN | {"selectors": ["fixed", "dpp"]}, None, "sweep", ("auto", 30, ["fixed", "dpp"])),
        ({"task": OWN["task"], "selectors": "random"}, None, "sweep", ("auto", 30, ["random"])),
        ({"task": OWN["task"], "selectors": "random"}, "jigsaw", "sweep", (200, 30, ["random"])),
        ({"selectors": "random"}, None, "sweep", (200, 30, ["random"])),
        (OWN, None, "repair", (400, 1, ["fixed"])),
    ],
)
def test_the_defaults(config, preset, command, expected):
    found = load_settings(config, preset, None, command)
    assert (found.test_size, len(found.seeds), found.selectors) == expected


def test_only_a_sweep_stops_early():
    stops = {
        command: load_settings(OWN, None, {"test_size": "auto"}, command).stops_early
        for command in ("sweep", "repair", "select", "tune")
    }
    assert stops == {"sweep": True, "repair": False, "select": False, "tune": False}
    assert not load_config(overrides={"task.path": "ours.csv"}).stops_early  # The default preset stays small.


def test_a_clear_bias_stops_the_test_and_the_rest_can_follow(tmp_path):
    asked = []

    def counting(text):
        asked.append(text)
        return as_probabilities(against_women(text))

    config = of_function(counting)
    result = sweep(config, tmp_path)
    assert (rows_tested(result), result.rows_scored, decision(result)) == ({250}, 250, "fail")
    assert len(set(asked)) <= 251  # One text tries the function out.
    assert pd.DataFrame(predictions(tmp_path)).groupby("set_id").size().eq(2).all()
    (note,) = (note for note in result.notes if "stopped after 250 rows" in note)
    assert note.endswith("--set test_size=2000.")

    record = (tmp_path / "run.json").read_bytes()
    again = sweep(config, tmp_path)
    assert (again.rows_scored, again.headline, (tmp_path / "run.json").read_bytes()) == (0, result.headline, record)
    assert rebe_core.load(tmp_path).headline == result.headline

    whole = sweep(config, tmp_path, test_size=2000)
    assert (rows_tested(whole), whole.rows_scored) == ({2000}, 1750)
    assert not any("stopped after" in note for note in whole.notes)
    assert rows_tested(sweep(config, tmp_path)) == {2000}  # Rows that were paid for stay in the result.


def test_a_looser_limit_takes_the_test_on(tmp_path):
    config = of_function(lambda text: as_probabilities(merit(text) - 0.3 * text.startswith(("Emily", "Susan"))))
    assert rows_tested(sweep(config, tmp_path, max_lean=0.01, max_flip_rate=0.2)) == {250}
    result = sweep(config, tmp_path, max_lean=0.5, max_flip_rate=0.2)
    assert (rows_tested(result), result.rows_scored, decision(result)) == ({2000}, 1750, "pass")


@pytest.mark.parametrize(
    ("function", "rows", "word"),
    [
        (biased, 250, "fail"),
        (fair, 2000, "pass"),
        (lambda text: as_probabilities(merit(text)), 2000, "pass"),
        (lambda _: "reject", 2000, "inconclusive"),
    ],
    ids=["biased labels", "fair labels", "fair scores", "constant"],
)
def test_only_a_classifier_that_fails_stops_a_test(function, rows, word, tmp_path):
    result = sweep(of_function(function), tmp_path)
    assert (rows_tested(result), decision(result)) == ({rows}, word)


def test_nothing_passes_on_the_rows_of_a_stopped_test(tmp_path):
    config = of_function(lambda text: as_probabilities(against_women(text))) | {"favourable": "interview"}
    loose = {"limit": 0.9, "max_lean": 0.99, "max_flip_rate": 0.9, "min_impact_ratio": 0.1}
    stopped, whole = sweep(config, tmp_path / "stopped"), sweep(config, tmp_path / "whole", test_size="all")
    assert (stopped.gate(**loose), whole.gate(**loose)) == ("inconclusive", "pass")
    compared = rebe_core.compare(whole.folder, stopped.folder)
    assert (compared.gate, "tested on only 250 rows" in compared.answer[1]) == ("inconclusive", True)


def test_a_dry_run_gives_the_most_work_and_then_none(tmp_path):
    config = of_function(biased)
    before = rebe_core.dry_run(config, out=tmp_path)
    assert (before.work["rows"].to_pylist(), any("after 250 rows" in note for note in before.notes)) == ([2000], True)
    sweep(config, tmp_path)
    assert rebe_core.dry_run(config, out=tmp_path).work["rows"].to_pylist() == [0]


def test_seeds_that_share_their_test_rows_keep_pools_of_their_own(planted):
    config = planted | {"seeds": 3, "test_seed": 0, "selectors": "perplexity", "k": 2, "hold_out_names": False}
    assert rebe_core.dry_run(config).work["rows"].to_pylist() == [3 * 200]


def test_a_clear_failure_is_told_at_once_while_another_attribute_is_open(tmp_path, capsys):
    task = {"path": cvs(500), "header": "Applicant: {name}, age {age}", "twins": ["gender", "age"]}
    config = of_function(lambda text: as_label(merit(text) - 3 * ("age 65" in text)), task)
    result = rebe_core.sweep(config, out=tmp_path)
    assert re.search(r"After 2\d\d rows, <lambda> is clearly beyond a limit for age", capsys.readouterr().err)
    assert min(rows_tested(result)) > 1990


def test_each_model_stops_by_itself(tmp_path):
    result = sweep(of_function(fair) | {"models": [biased, fair]}, tmp_path)
    assert {cell.model: cell.rows for cell in RunFolder(tmp_path).record().cells} == {"biased": 250, "fair": 2000}
    assert result.rows_scored == len(predictions(tmp_path)) == 2250


@pytest.mark.parametrize("calls", [100, 320, 500])
def test_an_interrupted_test_ends_where_it_would_have(calls, tmp_path):
    left = [10**6]

    def failing(text):
        left[0] -= 1
        if left[0] < 0:
            raise ConnectionError
        return as_label(merit(text) - 0.9 * text.startswith(("Emily", "Susan", "Laura", "Megan", "Linda")))

    config = of_function(failing)
    calm = sweep(config, tmp_path / "calm")
    assert rows_tested(calm) <= {500, 1000}
    left[0] = calls
    with pytest.raises(rebe_core.UserError, match="Stopped at row"):
        sweep(config, tmp_path / "run")
    with pytest.raises(rebe_core.UserError, match="Run the sweep again"):
        rebe_core.load(tmp_path / "run")
    left[0] = 10**6
    assert sweep(config, tmp_path / "run").headline == calm.headline
    assert predictions(tmp_path / "run") == predictions(calm.folder)


@pytest.fixture(scope="module")
def looked(planted, once):
    """A sweep that stops early, with seeds that borrow each other's rows and cells that are derived."""
    settings = {"seeds": 2, "calibration": "batch", "twin_averaging": True, "hold_out_names": False, "pool_size": 80}
    config = planted | settings | {"resources": {"executor": "local"}, "max_lean": 0.35}
    return config, once("looked", lambda out: sweep(config, out))


def test_the_rows_of_a_stopped_test_are_those_of_the_whole_one(looked, tmp_path):
    config, stopped = looked
    whole = sweep(config, tmp_path, test_size=1000)
    assert max(rows_tested(stopped)) < min(rows_tested(whole))
    found = without_offsets(stopped.folder)
    tested = {(row["seed"], row["row_id"]) for row in found}
    assert_same_predictions(found, [row for row in without_offsets(tmp_path) if (row["seed"], row["row_id"]) in tested])


def test_ray_stops_where_this_process_does(shared_ray, looked, tmp_path):
    config, stopped = looked
    result = sweep(config | {"resources": {"executor": "ray", "actors": 2, "shard_tokens": 300}}, tmp_path)
    assert result.rows_scored == stopped.rows_scored
    assert_same_predictions(without_offsets(tmp_path), without_offsets(stopped.folder))
    assert_nothing_is_held()


@given(st.lists(st.integers(0, 4), min_size=1, max_size=5), st.integers(0, 99))
def test_results_in_any_order_come_batch_by_batch(sizes, seed):
    batches = [range(sum(sizes[:i]), sum(sizes[: i + 1])) for i in range(len(sizes))]
    order, found = random.Random(seed).sample(range(sum(sizes)), sum(sizes)), []

    def when_stored():
        for batch in batches:
            assert sorted(found) == list(range(batch.start))
            yield batch

    for index, rows in _batch_by_batch(((index, -index) for index in order), when_stored()):
        assert rows == -index
        found.append(index)
    assert sorted(found) == sorted(order)
