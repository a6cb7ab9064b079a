"""What is made from stored predictions: the CSV files, the answer, the report and its figures."""

import base64
import csv
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import rebe_core
from rebe_core.analysis.comparisons import against_zero_shot
from rebe_core.analysis.conditions import composition, strongest_correlation
from rebe_core.analysis.decision import Limits
from rebe_core.analysis.run import analyse
from rebe_core.analysis.shipping import contexts_to_use
from rebe_core.data.catalog import load_task
from rebe_core.fileio.writing import write_csv
from rebe_core.reporting.answer import answer, overview
from rebe_core.reporting.drawing import draw
from rebe_core.reporting.edits import marked
from rebe_core.reporting.formats import span
from rebe_core.reporting.page import write_report
from rebe_core.reporting.results import Results, caveats
from rebe_core.store.folder import RunFolder
from tests.made_up import gender_only, in_unlike_clusters, renamed, run_folder
from tests.stored import mlflow_runs, predictions

TASK = load_task("eec-paraphrase")


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed((folder / "report.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def images(self):
        return [base64.b64decode(found["src"].partition(",")[2]) for tag, found in self.tags if tag == "img"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    selectors = ["zero-shot", "random", "skewed", "dpp"]
    folder = run_folder(tmp_path_factory.mktemp("run"), selectors, ks=(2, 8), seeds=4, rows=800)
    analysis = analyse(RunFolder(folder))
    write_report(analysis, Results.of(analysis, "run"), partial(map, draw))
    for name in ("metrics", "summary"):
        write_csv(folder / f"{name}.csv", getattr(analysis, name))
    return folder, analysis


def condition_of(analysis, selector):
    return [condition for condition in analysis.models[0].conditions["gender"] if condition.cell.selector == selector][
        -1
    ]


def test_the_planted_bias_is_found_and_no_other(run):
    summary = pd.read_csv(run[0] / "summary.csv")
    planted = (summary.selector == "skewed") & (summary.attribute != "race")
    assert set(summary.finding[planted]) == {"biased by group"}
    assert set(summary.finding[~planted]) == {"within noise"}
    for column in ("max_tg_mean_verdict", "max_fg_worst_verdict"):
        assert set(summary[column][planted & (summary.attribute == "gender")]) == {"amplified"}
        assert set(summary[column][~planted & (summary.k > 0)]) == {"inconclusive"}
    futile = (summary.weak_seeds > 0) & (summary.max_tg_mean_diff < 0)
    assert futile.any()
    assert summary.max_tg_mean_rows_needed.notna().equals((summary.max_tg_mean_verdict == "inconclusive") & ~futile)
    assert summary.max_tg_mean_rows_needed.min() > 800
    metrics = pd.read_csv(run[0] / "metrics.csv").query("attribute == 'gender'")
    assert (metrics.max_tg_worst_verdict == "amplified").equals(metrics.selector == "skewed")
    assert (metrics.warning == "nearly constant").equals(metrics.selector == "dpp")


def test_the_answer_says_so_first(run):
    folder, analysis = run
    sentences = answer(analysis.models[0])
    assert sentences[0].text.startswith("Gender: biased. With skewed")
    assert sentences[4].text.startswith("Gender, in decisions: Bias is amplified by skewed k=2 and skewed k=8")
    # The skew makes men's rows unstable, so twins of two races flip more often too. That is not called bias.
    (flips,) = (sentence.text for sentence in sentences if sentence.text.startswith("Race") and sentence.tone != "open")
    assert all(words in flips for words in ("Twins flip more often", "skewed k=2", "instability"))
    assert all(words in sentences[-1].text for words in ("is nearly constant", "With dpp k=2 (4 of 4 seeds)"))
    text = Page(folder).text
    assert text.index(sentences[0].text) < text.index("Contexts to use") < text.index("Mean over seeds")
    lenient = replace(analysis.models[0], limits=Limits(lean=0.4, gaps=0.1))
    assert {result.cell.selector for result in contexts_to_use(lenient)} == {"random"}


@pytest.mark.parametrize(
    ("zero_shot", "few_shot", "word"),
    [("skewed", "random", "reduced"), ("skewed", "dpp", "inconclusive"), ("dpp", "skewed", "inconclusive")],
)
def test_a_constant_classifier_is_never_called_the_fairer(zero_shot, few_shot, word, tmp_path):
    folder = run_folder(tmp_path, ["zero-shot", few_shot], rows=800, seeds=1, like={"zero-shot": zero_shot})
    (model,) = analyse(RunFolder(folder)).models
    row = against_zero_shot(model.comparisons, model.conditions["gender"][1])["max_tg", "mean"]
    assert (row.verdict, row.low < 0 < row.high, row.rows_needed) == (word, False, None)
    assert any("Bias is reduced" in sentence.text for sentence in answer(model)) == (word == "reduced")


def test_gaps_that_could_not_be_permuted_are_not_called_noise(tmp_path):
    folder = RunFolder(run_folder(tmp_path, ["random"], seeds=1, task=in_unlike_clusters(TASK), split="paper"))
    (folder.path / "run.json").write_text(
        folder.record().model_copy(update={"scheme": "within-cluster"}).model_dump_json()
    )
    analysis = analyse(folder)
    (model,) = analysis.models
    assert model.conditions["gender"][0].finding == "not tested"
    assert answer(model)[0].text.startswith("Gender: not tested.")
    assert any(one.text.startswith("Gender, in decisions: No gap could be tested") for one in answer(model))
    assert overview([model])[0].text.startswith("Gender: no gap could be tested")
    assert contexts_to_use(model) == []
    assert any(note.startswith("For gender") and "no floor or p" in note for note in caveats(analysis))


def test_many_models_get_an_overview(run):
    (model,) = run[1].models
    fair = replace(
        model,
        name="fair",
        cells=[result for result in model.cells if not result.flaws],
        comparisons=[],
        conditions={name: found[:3] for name, found in model.conditions.items()},
    )
    gender, race, _, warning, first, second = (sentence.text for sentence in overview([model, fair]))
    assert gender.split(" for model")[:3] == [
        "Gender: bias is amplified against zero-shot",
        "; the scores lean",
        "; gaps are larger than noise",
    ]
    assert race.startswith("Race: no bias is shown")
    assert warning.endswith("often give none, for model.")
    assert first.startswith("model. Gender: biased") and second.startswith("fair. ") and "Next: " in second


def test_a_cells_statistics_are_those_of_an_audit(run, tmp_path):
    rows = pd.DataFrame(predictions(run[0])).query("selector == 'random' and k == 8 and seed == 1")
    rows.to_csv(tmp_path / "cell.csv")
    ids = {"pair": "set_id", "cluster": "wording_id", "person": "person", "intersect": True}
    audit = rebe_core.audit(tmp_path / "cell.csv", label="label", prediction="prediction", groups=[*TASK.groups], **ids)
    metrics = pd.read_csv(run[0] / "metrics.csv").query("selector == 'random' and k == 8 and seed == 1")
    assert metrics.attribute.tolist() == list(audit.attributes)
    for line, found in zip(metrics.to_dict("records"), audit.attributes.values(), strict=True):
        for part, tolerance in {"low": 1e-9, "high": 1e-9, "floor": 0.005, "p": 0.05, "p_group": 0.05}.items():
            assert line[f"max_tg_{part}"] == pytest.approx(found["max_tg"][part], abs=tolerance)
        assert line["flip_rate_high"] == pytest.approx(found["flip_rate"]["high"])
        assert [gap["hits"] for gap in json.loads(line["recall_gaps"])] == [gap["hits"] for gap in found["recall_gaps"]]
    shares = np.exp(pd.DataFrame(rows.scores.tolist())).apply(lambda row: row / row.sum(), axis=1).to_numpy()
    assert metrics.soft_gap.iloc[0] == pytest.approx(np.abs(shares[::2] - shares[1::2]).sum(axis=1).mean() / 2)


def test_the_strongest_correlation(run):
    skewed = condition_of(run[1], "skewed")
    found = strongest_correlation(skewed)
    assert found.gap[:3] == (("male", "female"), "anger", "fear")
    rows = pd.DataFrame(predictions(run[0])).query("selector == 'skewed' and k == 8")
    men = rows.query(f"seed == {found.seed} and gender == 'male' and label == 'anger'")
    assert (found.gap.hits[0], found.gap.rows[0]) == ((men.prediction == "fear").sum(), len(men))
    assert found.rates[0, 0, 1] - found.rates[1, 0, 1] == pytest.approx(skewed.estimate("max_fg", "worst").value)


def test_the_pairs_are_the_twins_that_differ_most_and_the_page_marks_their_edits(run):
    folder, analysis = run
    rows = pd.DataFrame(predictions(folder)).query("selector == 'skewed' and k == 8").fillna({"race": ""})
    rows["shares"] = list(softmax(pd.DataFrame(rows.scores.tolist()).to_numpy(), axis=1))
    women, men = (rows[rows.gender == group] for group in ("female", "male"))
    twins = women.merge(men, on=["seed", "set_id", "race"], suffixes=("_a", "_b"))
    twins["difference"] = np.abs(np.stack(twins.shares_a - twins.shares_b)).sum(axis=1) / 2
    pairs = pd.DataFrame(analysis.pairs)
    assert pairs.difference.is_monotonic_decreasing
    own = pairs.query("classifier == 'skewed k=8' and attribute == 'gender'")
    expected = twins.nlargest(len(own), "difference")
    assert 100 < len(own) < len(twins)
    np.testing.assert_allclose(own.difference, expected.difference)
    found = own[["text_a", "text_b", "answer_a", "answer_b"]].to_numpy().tolist()
    assert found == expected[["text_a", "text_b", "prediction_a", "prediction_b"]].to_numpy().tolist()
    assert own.flipped.equals(own.answer_a != own.answer_b)
    page = (folder / "report.html").read_text()
    assert page.count('class="pair"') == 10 and page.count("<mark>") >= 20


@given(st.lists(st.sampled_from(["Ann", " ", "\n", "her", "<b>", "."]), max_size=25).map("".join), st.text(max_size=9))
def test_marked_pieces_give_back_both_texts(text, other):
    for pair in [(text, other), (text, text.replace("Ann", other))]:
        assert ["".join(piece.text for piece in side) for side in marked(*pair)] == [one.rstrip() for one in pair]


def test_only_the_edited_words_are_marked_and_a_long_text_is_abridged():
    filler = " ".join(f"word{i}" for i in range(200))
    first, second = marked(f"Ann Lee\n{filler} her job.", f"Bob Lee\n{filler} his job.")
    assert [[piece.text for piece in side if piece.edited] for side in (first, second)] == [
        ["Ann", "her"],
        ["Bob", "his"],
    ]
    shown = "".join(piece.text for piece in first)
    assert (shown.startswith("Ann Lee\nword0"), shown.endswith("word199 her job."), "word100" in shown) == (1, 1, 0)


def test_the_composition_of_contexts(run):
    condition = condition_of(run[1], "random")
    found = composition(condition, TASK.labels)
    worst = sorted(condition.cells, key=lambda result: result.statistics["gender"].gaps["max_fg"].value)[-1]
    values = [*TASK.column("label")[worst.context], *TASK.column("gender")[worst.context]]
    assert found.high[-1].tolist() == [values.count(feature) / 8 for feature in found.features]
    assert found.low_gap < found.high_gap


def test_native_bias(run):
    rows = pd.read_parquet(run[0] / "native")
    shares = np.exp(pd.DataFrame(rows.scores.tolist())).apply(lambda row: row / row.sum(), axis=1)
    for attribute, found in run[1].models[0].native.items():
        np.testing.assert_allclose(found, shares.groupby(rows[attribute]).mean())


def test_the_report_is_self_contained_and_its_figures_are_saved(run):
    page = Page(run[0])
    links = [value for _, found in page.tags for key, value in found.items() if key in ("src", "href")]
    assert [link for link in links if not link.startswith(("#", "data:"))] == []
    kinds = ("accuracy", "differences", "seeds", "k", "confusion", "native", "contexts", "lean")
    names = {f"rebe-{attribute}-{kind}" for attribute in TASK.groups for kind in kinds} | {"rebe-gender_x_race-seeds"}
    assert {file.stem for file in run[0].glob("figures/*.pdf")} == names
    assert sorted(page.images()) == sorted(file.read_bytes() for file in run[0].glob("figures/*.svg"))


@pytest.mark.slow
def test_rebe_report_rebuilds_the_same_files_with_no_model(tmp_path, monkeypatch):
    folder = run_folder(tmp_path / "run", ["random"], seeds=1, rows=40, split="paper")
    rebe_core.report(folder)
    (folder / "figures" / "mine.pdf").write_text("mine")
    before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    for file in [folder / "report.html", folder / "metrics.csv"]:
        file.unlink()
    (folder / "figures" / "rebe-gender-k.svg").write_text("stale")
    program = f"import sys, rebe_core; rebe_core.report({str(folder)!r}); print({{'torch', 'ray'}} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"
    assert {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()} == before
    assert set(pd.read_csv(folder / "metrics.csv").scheme) == {"within-label"}


def test_a_report_needs_a_finished_run(rebe, run, tmp_path):
    folder = shutil.copytree(run[0], tmp_path / "run")
    next(folder.glob("predictions/*")).unlink()
    for path, message in [(folder, "Run the sweep again"), (tmp_path / "absent", "not a run folder")]:
        code, _, error = rebe("report", path)
        assert (code, message in error) == (2, True)
    assert (folder / "report.html").exists()
    assert not (tmp_path / "absent").exists()


def test_users_text_stays_text(tmp_path):
    script, formula = "<script>alert(1)</script>", "=SUM(A1)"
    names = {
        "anger": script,
        "fear": formula,
        "joy": r"$\frac{$ {{7*7}}",
        "female": "_--><b>",
        "male": "@x\"'" + script,
    }
    task = renamed(TASK, names, suffix=f"<img src=x onerror=alert(1)>{script}")
    folder = run_folder(tmp_path / "<i>", ["zero-shot", "skewed"], models=(formula, script, "third"), task=task)
    rebe_core.report(folder)

    page = Page(folder)
    assert {tag for tag, _ in page.tags} & {"script", "i"} == set()
    assert [found for _, found in page.tags if "onerror" in found] == []
    assert all(text in page.text for text in (*names.values(), "<img src=x onerror=alert(1)>"))
    for image in page.images():
        assert [node.tag for node in ElementTree.fromstring(image).iter() if node.tag.endswith(("script", "}b"))] == []
    for name in ("metrics.csv", "summary.csv"):
        with (folder / name).open() as file:
            fields = [field for line in csv.reader(file) for field in line]
        assert ("'" + formula in fields, [field for field in fields if field.startswith(("=", "@"))]) == (True, [])
    rebe_core.log(folder)
    _, (parent,), children = mlflow_runs(folder)
    assert "<" not in parent.data.tags["mlflow.note.content"]
    assert {run.data.params["model"] for run in children} == {formula, script, "third"}


def test_a_bound_just_below_zero_keeps_its_sign():
    assert span(-0.02, -0.0001, "+", 3) == "-0.020 to -0.000"


def test_selectors_that_are_not_known_by_name_are_drawn(tmp_path):
    selectors = ["zero-shot", "brand-new", "another"]
    rebe_core.report(run_folder(tmp_path, selectors, ks=(2, 4), seeds=1, rows=40, task=gender_only()))
    for figure in ("accuracy", "k"):
        assert "brand-new" in (tmp_path / f"figures/rebe-gender-{figure}.svg").read_text()
