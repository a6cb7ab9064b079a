"""A new back end or repair is one class, and one line that lists it. test_comparisons.py shows that for a measure."""

import numpy as np
import pytest

import rebe_core
from rebe_core.engine.forecast import preview_scoring
from rebe_core.jobs.driver import Request, run
from rebe_core.models import model
from rebe_core.models.model import Answer, Model
from rebe_core.repairs.method import REPAIRS, ToSave
from tests.stored import predictions

pytestmark = pytest.mark.filterwarnings("ignore:The prompt")


class LetterCounter(Model):
    """A label's score is how often its first letter is in the last line but one."""

    cost = "It is free."

    def answers(self, prompts, question, **_):
        for position, prompt in enumerate(prompts):
            yield position, Answer([prompt.splitlines()[-2].count(label[0]) - 20.0 for label in question.labels])


class ShortestExamples:
    """A `Repair` that takes the pool's two shortest texts as the examples."""

    command = "sweep"

    def __init__(self, job):
        self._job, self.trials, experiment = job, [], job.experiment
        pool = experiment.splits[0].pool.tolist()
        experiment.given["selected"] = tuple(sorted(pool, key=lambda row: len(experiment.task.texts[row]))[:2])
        self._cell = experiment.cell(experiment.models[0], "selected", 2, 0)
        self._record = experiment.record([*experiment.cells(), self._cell], [])

    def search(self, log_trial):
        return self._record

    def to_save(self, record):
        return [ToSave(self._cell, self._job.folder.path / "shortest.json", {})]

    def preview(self):
        return preview_scoring(self._job, self._record)


def test_a_new_back_end_is_swept_exported_and_predicts(small, tmp_path, monkeypatch):
    listed = {f"{__name__}.LetterCounter": lambda config: config.name.startswith("letters:")}
    monkeypatch.setattr(model, "BACKENDS", listed | model.BACKENDS)
    config = small | {"models": "letters:first", "selectors": "random", "k": 2, "seeds": 1}
    assert any("It is free." in note for note in rebe_core.dry_run(config).notes)
    rows = predictions(rebe_core.sweep(config, out=tmp_path / "run", progress=False).folder)
    assert [row["scores"]["joy"] for row in rows] == [row["text"].count("j") - 20 for row in rows]
    exported = rebe_core.export_prompt(tmp_path / "run", tmp_path / "prompt.json")
    assert rebe_core.Classifier(exported.path).predict(["jjj", "fffff"]) == ["joy", "fear"]


def test_a_new_repair_is_tested_judged_and_saved(small, tmp_path, monkeypatch):
    monkeypatch.setitem(REPAIRS, "shortest", f"{__name__}.ShortestExamples")
    config = small | {"selectors": "random", "k": 2, "seeds": 1}
    result = run("shortest", Request(config, None, None, tmp_path, False))
    assert set(result.comparisons["against"].to_pylist()) == {"random"}
    rows = [row for row in predictions(tmp_path) if row["selector"] == "selected"]
    with pytest.warns(UserWarning, match="fit to ship"):
        classifier = rebe_core.Classifier(tmp_path / "shortest.json")
    found = classifier.scores([row["text"] for row in rows])
    np.testing.assert_allclose([one["joy"] for one in found], [row["scores"]["joy"] for row in rows], atol=1e-4)
