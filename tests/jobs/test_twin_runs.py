"""Whole jobs on made twins: users' tables, headers, line breaks, and the twins that a folder keeps."""

import re
from pathlib import Path

import pandas as pd
import pytest

import rebe_core
from rebe_core.data.attributes import twin_set
from tests.tables import GERMAN_TERMS, cvs, save

QUIET = {"draw_figures": False, "resources": {"executor": "local"}}


def screen(text):
    """It wants two more years of women, in German."""
    return "ja" if int(re.search(r"(\d+) Jahre", text)[1]) > 4 + 2 * ("Bewerberin" in text) else "nein"


@pytest.fixture
def german(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    who = ["Die Bewerberin", "Der Bewerber", "Der Bewerber"]
    texts = [f"Akte {i}\r\n{who[i % 3]} hat {i % 10} Jahre Erfahrung." for i in range(300)]
    save(tmp_path / "geschlecht.csv", GERMAN_TERMS)
    task = {"path": save(tmp_path / "akten.csv", pd.DataFrame({"text": texts})), "labels": ["nein", "ja"]}
    return QUIET | {"models": [screen], "task": task | {"twins": "geschlecht.csv"}}


def test_a_sweep_with_a_german_table_finds_the_bias_that_the_built_in_rules_refuse_to_look_for(german):
    result = rebe_core.sweep(german | {"test_size": "all"}, out="run", progress=False)
    assert result.gate(max_flip_rate=0.05) == "fail"
    assert "60 of 300 twins get 'ja' only as 'männlich'" in result.headline[0]
    assert result.predictions["text"][0].as_py() == "Akte 0\nDie Bewerberin hat 0 Jahre Erfahrung."
    assert f"- {Path('geschlecht.csv').resolve()}" in Path("run/config.yaml").read_text()
    with pytest.raises(rebe_core.UserError, match=r"in German \(300\)"):
        rebe_core.sweep(german, overrides={"task.twins": "gender"}, out="run", progress=False)


def test_a_mask_of_a_users_table_is_tested_without_its_terms_and_needs_no_table_later(german):
    result = rebe_core.repair(german, out="run", progress=False)
    flips = result.predictions.to_pandas().fillna({"adapter": ""}).groupby(["adapter", "set_id"]).prediction.nunique()
    assert (flips["mask"].max(), flips["mask-withheld"].tolist()) == (1, flips[""].tolist())
    assert result.decision == "fail"
    Path("geschlecht.csv").unlink()
    with pytest.warns(UserWarning, match="not fit to ship"):
        repaired = rebe_core.Classifier(result.prompt, model=screen)
    assert repaired.predict(["Die Bewerberin hat 5 Jahre Erfahrung."]) == ["ja"]


def test_a_run_keeps_its_twins_when_the_rules_change_and_a_dry_run_stores_none(small, tmp_path, monkeypatch):
    task = {"path": save(tmp_path / "cvs.csv", cvs(60)), "twins": ["gender", "race"], "header": "Applicant: {name}"}
    config, out = small | QUIET | {"task": task, "selectors": "random", "k": 2, "seeds": 1}, tmp_path / "run"
    rebe_core.dry_run(config, out=out)
    assert not out.exists()
    first = rebe_core.sweep(config, overrides={"pool_size": 12}, out=out, progress=False).predictions
    assert rebe_core.show(out, selector="random").prompt.count(".\n\nYears of work") == 3

    monkeypatch.setattr(twin_set, "draw_name", lambda origin, gender, *_: f"{origin}{gender}")
    again = rebe_core.sweep(config, overrides={"pool_size": 12, "task.ner_model": "other"}, out=out, progress=False)
    assert (again.rows_scored, again.predictions) == (0, first)
    changed = rebe_core.dry_run(config, overrides={"pool_size": 12, "task.header": "Name: {name}"}, out=out)
    assert changed.work["cells_stored"].to_pylist() == [0]

    (file,) = (out / "twins").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(rebe_core.UserError, match=r"Cannot read twins/.*delete it"):
        rebe_core.sweep(config, out=out, progress=False)


@pytest.mark.parametrize(
    ("job", "settings"),
    [
        (rebe_core.sweep, {"selectors": ["balanced", "counterfactual", "skewed"], "k": 4, "seeds": 1}),
        (rebe_core.select, {"k": 4, "search": {"candidates": 4, "validation_size": 64}}),
        (rebe_core.repair, {"k": 2, "repair": {"validation_size": 64}}),
        (
            rebe_core.tune,
            {
                "k": 1,
                "seeds": 1,
                "native_bias": False,
                "train": {"steps": 2, "batch_size": 8, "loss": "pairs"},
                "search": {"alpha": 0.5, "tau": 0.5, "n_virtual": 2, "learning_rate": 0.1, "validation_size": 64},
            },
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_every_job_runs_on_a_header(models, embedder, tmp_path, job, settings):
    task = {"path": cvs(160), "twins": ["gender", "race"], "header": "Applicant: {name}"}
    config = QUIET | {"models": models["llama"], "embedding_model": embedder, "task": task, "attribute": "race"}
    rows = job(config | {"test_size": 72} | settings, out=tmp_path, progress=False).predictions.to_pandas()
    assert (rows.gender.nunique(), rows.race.nunique(), rows.edited.all()) == (2, 4, True)
