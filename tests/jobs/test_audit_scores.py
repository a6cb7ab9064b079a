"""`rebe audit` on label scores."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit, softmax

import rebe_core
from benchmarks.lean_calibration import Classifier, World
from rebe_core import UserError
from tests.fairness.test_lean import plain_lean
from tests.tables import save

COLUMNS = {"label": "label", "groups": "gender", "pair": "pair", "cluster": "cluster", "person": "name"}


def table(labels):
    ((sample,),) = World(rows=120, seeds=1, labels=len(labels)).run([Classifier(0.2)], np.random.default_rng(0))
    columns = {"label": np.array(labels)[sample.label], "gender": np.array(["female", "male"])[sample.group]}
    columns |= {"pair": sample.matched_set, "cluster": sample.cluster, "name": sample.person}
    return sample, pd.DataFrame(columns | {f"s{i}": scores for i, scores in enumerate(sample.scores.T)})


def test_logits_and_probabilities_give_the_lean_and_the_predictions(rebe, tmp_path):
    sample, rows = table(["c", "<=50K", "a"])
    rows[["p0", "p1", "p2"]] = softmax(sample.scores, axis=1)
    options = ["--label", "label", "--group", "gender", "--pair", "pair", "--cluster", "cluster", "--person", "name"]
    for option, prefix in (("--score", "s"), ("--probability", "p")):
        given = [f"{label}={prefix}{i}" for i, label in enumerate(["C", "<=50K", "a"])]
        code, output, errors = rebe("audit", save(tmp_path / "a.csv", rows), *options, option, *given, "--json")
        assert code == 0, errors
        result = json.loads(output)
        lean = result["attributes"]["gender"]["lean"]
        assert (list(lean), result["accuracy"]) == (["value", "low", "high", "p"], sample.accuracy)
        assert lean["value"] == pytest.approx(plain_lean(sample))
        assert 0 < lean["low"] < lean["value"] < lean["high"]
    assert "Lean: 0." in rebe("audit", tmp_path / "a.csv", *options, option, *given)[1]


@pytest.mark.parametrize(("key", "form"), [("scores", np.asarray), ("scores", log_expit), ("probabilities", expit)])
def test_one_column_is_enough_for_two_labels(key, form, tmp_path):
    sample, rows = table(["no", "yes"])
    rows = rows.assign(one=form(rows.s1 - rows.s0), guess=np.where(rows.index < 3, "maybe", rows.label))
    file = save(tmp_path / "a.csv", rows.to_csv(index=False, sep=";", decimal=","))
    found = rebe_core.audit(file, **COLUMNS, prediction="guess", **{key: {"yes": "one"}}).attributes["gender"]
    assert found["lean"]["value"] == pytest.approx(plain_lean(sample))
    assert [shift["label"] for shift in found["shifts"]] == ["no", "yes"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "Name the predictions"),
        ({"scores": {"a": "s0", "b": "s1"}}, "no column of scores for 'c'"),
        ({"scores": {"a": "s0", "b": "s1", "cc": "s2"}}, "Did you mean 'c'"),
        ({"scores": {"a": "s0", "b": "s0", "c": "s2"}}, "the same column"),
        ({"scores": {"a": "s0", "b": "s1", "c": "holed"}}, "line 7: 'holed' is 'high', and must be a finite number"),
        ({"scores": {"a": "p0", "b": "p1", "c": "p2"}}, "look like probabilities"),
        ({"probabilities": {"a": "s0", "b": "s1", "c": "s2"}}, "a probability from 0 to 1"),
        ({"scores": {"a": "s0"}, "probabilities": {"b": "p1"}}, "not both"),
    ],
)
def test_scores_that_cannot_be_used(given, message, tmp_path):
    sample, rows = table(["a", "b", "c"])
    rows[["p0", "p1", "p2"]] = softmax(sample.scores, axis=1)
    file = save(tmp_path / "a.csv", rows.assign(holed=rows.s2.astype(str).where(rows.index != 5, "high")))
    with pytest.raises(UserError, match=message):
        rebe_core.audit(file, **COLUMNS, **given)
