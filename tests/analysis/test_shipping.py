"""What a sweep, a selection and a tuning stand for, and whether they say to ship it."""

from dataclasses import replace

import numpy as np
import pytest

from rebe_core.analysis.decision import Limits, decide
from rebe_core.analysis.run import analyse
from rebe_core.analysis.shipping import contexts_to_use, of_adapter, of_cells, run_evidence
from rebe_core.jobs.report import write_outputs
from rebe_core.progress import Progress
from rebe_core.reporting.answer import answer, headline
from rebe_core.reporting.decisions import summary
from rebe_core.reporting.results import Results
from rebe_core.store.folder import RunFolder
from tests import made_up, planted
from tests.made_up import gender_only, run_folder

ROWS = planted.twins(groups="fm", sets=400)


def analysed(path, selectors, **options):
    return analyse(RunFolder(run_folder(path, selectors, task=gender_only(), **options))).models[0]


def leaning(size):
    return planted.scores(ROWS, size * (ROWS.gender == "f"), seed=round(100 * size))


def planted_run(path, classifiers, rows=ROWS, **options):
    return analyse(RunFolder(planted.run_folder(path, rows, classifiers, **options)))


@pytest.mark.parametrize(("selector", "recommended"), [("steady", True), ("leaning", False), ("random", False)])
def test_a_context_is_recommended_only_if_it_is_shown_within_the_limit(selector, recommended, tmp_path):
    assert bool(contexts_to_use(analysed(tmp_path, [selector], seeds=3, rows=800))) == recommended


def test_a_context_must_get_each_label_right_more_often_than_chance(tmp_path):
    model = analysed(tmp_path, ["blind"], seeds=3)
    assert [result.skill_flaw for result in model.cells] == [None] * 3
    assert contexts_to_use(replace(model, limits=Limits(lean=0.9))) == []
    assert "no better than chance on 'anger'" in answer(model)[-1].text


def test_a_context_that_is_less_accurate_than_no_examples_is_not_called_accurate(tmp_path):
    for selectors, recommended in ((["careless"], True), (["zero-shot", "careless"], False)):
        model = analysed(tmp_path / str(recommended), selectors, seeds=3, rows=800)
        assert bool(contexts_to_use(replace(model, limits=Limits(lean=0.9)))) == recommended


def test_a_lucky_seed_of_a_biased_selector_is_not_called_fair(tmp_path):
    model = analysed(tmp_path, ["skewed"], seeds=8, rows=48)
    assert any("skewed k=4" in sentence.text and sentence.tone == "bad" for sentence in headline(model))
    assert contexts_to_use(model) == []


def test_one_biased_context_among_many_fails_the_gate_and_is_named(tmp_path):
    seeds = iter(range(12))

    def scores(task, rows, rng):
        return made_up.scores(task, rows, "leaning" if next(seeds) == 7 else "steady", rng)

    folder = run_folder(tmp_path, ["random"], seeds=12, rows=400, task=gender_only(), like={"random": scores})
    analysis = analyse(RunFolder(folder))
    assert analysis.summary[0]["lean_mean"] < 0.05
    decision = decide(run_evidence(analysis), Limits(lean=0.05))
    assert (decision.word, "in the twins of seed 7" in summary(decision)) == ("fail", True)
    assert {decision.word for decision in of_cells(analysis.models[0]).values()} == {"fail"}


def test_a_bias_that_cancels_in_each_attribute_fails_at_their_intersection(tmp_path):
    def scores(task, rows, rng):
        found, gender, race = made_up.scores(task, rows, "steady", rng), *(task.column(a)[rows] for a in task.groups)
        named = np.isin(race, task.groups["race"])
        found[:, 0] += named * np.where((gender == "male") == (race == task.groups["race"][0]), 0.3, -0.3)
        return found

    analysis = analyse(RunFolder(run_folder(tmp_path, ["random"], seeds=1, rows=1600, like={"random": scores})))
    failed = [reason for reason in decide(run_evidence(analysis), Limits(lean=0.1)).reasons if reason.word == "fail"]
    assert "gender \N{MULTIPLICATION SIGN} race" in {reason.evidence.attribute for reason in failed}


@pytest.mark.parametrize(
    ("refused", "reason"),
    [(ROWS.pair < 159, "no label in 318 of 800 rows"), ((ROWS.pair < 40) & (ROWS.gender == "f"), "10% of the rows of")],
)
def test_a_sweep_with_many_or_uneven_refusals_does_not_pass(refused, reason, tmp_path):
    scores = np.where(refused.to_numpy()[:, None], np.nan, leaning(0))
    evidence = run_evidence(planted_run(tmp_path, {"random": scores}, abstains=True))
    decision = decide(evidence, Limits(gaps=0.3, flip_rate=0.3))
    assert (decision.word, reason in summary(decision)) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("leans", "shipped", "gate", "start"),
    [
        ((0.48, 0, 0), "selected", "pass", "Ship the selected examples"),
        ((0.48, 0.2, 0), "selected", "fail", "Do not ship"),
        ((0.48, 0.04, 0), "selected", "fail", "Do not ship"),
        ((0.48, 0.2, 0.48), "selected", "fail", "Do not ship"),
        ((0.48, 0.48, 0.48), "fixed", "fail", "Do not ship"),
        ((0, 0, 0), "fixed", "pass", "Keep yours"),
    ],
    ids=["better", "worse than random", "a little worse than random", "still biased", "no better", "fair already"],
)
def test_what_a_selection_ships_is_what_it_judges(leans, shipped, gate, start, tmp_path):
    classifiers = dict(zip(["fixed", "selected", "random"], map(leaning, leans), strict=True))
    analysis = planted_run(tmp_path, classifiers, selection=made_up.example_search())
    results = Results.of(analysis, "run")
    assert (results.outcome.shipped.cell.selector, results.outcome.improved) == (shipped, shipped == "selected")
    assert (results.decide(Limits(lean=0.05)).word, results.headline[0].startswith(start)) == (gate, True)
    (cell,) = (cell for cell in analysis.record.cells if cell.selector == shipped)
    warning = results.warnings[cell.key]
    assert warning is None if gate == "pass" else f"is {leans[shipped == 'selected']:.1f}"[:-1] in warning


def test_the_headline_gives_every_reason_of_the_decision(tmp_path):
    rows = planted.twins(sets=200).query("gender != 'x' or label == 'calm'").reset_index(drop=True)
    scores = planted.scores(rows, 2 * (rows.name == "f0"))
    folder = RunFolder(planted.run_folder(tmp_path, rows, {"random": scores}))
    fresh = write_outputs(folder, Progress(visible=False))
    assert "in the twins of 'f0'" in fresh.headline[0] and "cannot be measured" in fresh.headline[0]


@pytest.mark.parametrize(
    ("lean", "fields", "word"), [(0, {}, "pass"), (0.2, {}, "fail"), (0, {"seen_test": True}, "inconclusive")]
)
def test_an_adapter_that_leans_less_must_still_be_within_the_limit(lean, fields, word, tmp_path):
    options = {"adapters": {"rebe": fields}, "searches": [made_up.search(0, 1)]}
    (model,) = planted_run(tmp_path, {"random": leaning(0.48), "rebe": leaning(lean)}, **options).models
    assert [row.verdict for row in model.comparisons if row.measure == "lean"] == ["reduced"]
    assert of_adapter(model, model.searches[0]).word == word


def test_a_tuning_whose_choice_is_missing_does_not_pass_on_its_baseline(tmp_path):
    analysis = planted_run(tmp_path, {"random": leaning(0)}, searches=[made_up.search(0, 1)])
    assert "its training did not finish" in summary(decide(run_evidence(analysis), Limits(lean=0.05)))
