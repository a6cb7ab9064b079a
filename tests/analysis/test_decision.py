"""The one decision, and that no command's use of it passes a planted bias."""

import math

import numpy as np
import pytest

import rebe_core
from rebe_core.analysis.decision import Figure, Flaw, Limits, decide
from rebe_core.analysis.run import analyse
from rebe_core.analysis.shipping import contexts_to_use, of_adapter, run_evidence, selection
from rebe_core.store.folder import RunFolder
from tests import made_up, planted

LIMIT = 0.05
WITHIN = Figure(measure="lean", value=0.02, low=0.01, high=0.03)


@pytest.mark.parametrize(
    ("evidence", "word"),
    [
        ([WITHIN], "pass"),
        ([], "inconclusive"),
        ([Figure(measure="flip_rate", value=0, low=0, high=0)], "inconclusive"),
        ([WITHIN, Figure(measure="lean")], "inconclusive"),
        ([WITHIN, Figure(measure="lean", value=0, low=0, high=math.nan)], "inconclusive"),
        ([WITHIN, Figure(measure="lean", value=0.04, low=0.01, high=0.08)], "inconclusive"),
        ([WITHIN, Figure(measure="lean", value=0.04, low=0.01, high=0.08, required=False)], "pass"),
        ([WITHIN, Figure(measure="lean", value=0.06, low=0.01, high=0.08, required=False)], "inconclusive"),
        ([WITHIN, Figure(measure="max_tg", value=0.25, low=0.2, high=0.3)], "fail"),
        ([WITHIN, Figure(measure="max_tg", value=0.25, low=0, high=0.5)], "pass"),
        ([WITHIN, Figure(measure="flip_rate", value=0.07, low=0.04, high=0.1)], "inconclusive"),
        ([Figure(measure="flip_rate", value=0.02, low=0.01, high=0.03)], "inconclusive"),
        ([WITHIN, Flaw("", "is nearly constant")], "inconclusive"),
        ([Flaw("", "is nearly constant"), Figure(measure="lean", value=0.2, low=0.1, high=math.nan)], "fail"),
    ],
)
def test_a_pass_needs_every_limited_figure_within_its_limit(evidence, word):
    assert decide(evidence, Limits(lean=LIMIT)).word == word


def words_of_every_command(path, rows, found):
    """Return what each command makes of a classifier with these scores. The others in its run lean strongly or not."""
    fair, leaning = planted.scores(rows, seed=1), planted.scores(rows, 0.5 * (rows.gender == "f"))

    def analysed(name, classifiers, **options):
        return analyse(RunFolder(planted.run_folder(path / name, rows, classifiers, **options)))

    table, columns = planted.with_scores(rows, found)
    sweep = analysed("sweep", {"zero-shot": fair, "random": found})
    search = analysed("select", {"fixed": leaning, "selected": found}, selection=made_up.example_search())
    options = {"adapters": {"rebe": {}}, "searches": [made_up.search(0, 1)]}
    (tuning,) = analysed("tune", {"random": leaning, "rebe": found}, **options).models
    return {
        "audit": rebe_core.audit(table, **columns).gate(max_lean=LIMIT),
        "sweep": decide(run_evidence(sweep), Limits(lean=LIMIT)).word,
        "report": "pass" if contexts_to_use(sweep.models[0]) else "inconclusive",
        "compare": rebe_core.compare(path / "sweep", path / "sweep", old="zero-shot", new="random", margin=LIMIT).gate,
        "select": selection(search.models[0]).decision.word,
        "tune": of_adapter(tuning, tuning.searches[0]).word,
    }


def random_twins(rng):
    sizes = {"groups": "fmx"[: rng.integers(2, 4)], "labels": rng.integers(2, 6), "names": rng.choice([1, 4, 12])}
    return planted.twins(**sizes, sets=300, seed=rng.integers(1000))


@pytest.mark.parametrize("seed", range(3))
def test_every_command_passes_a_fair_classifier(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rows = random_twins(rng).sample(frac=0.9, random_state=seed).sort_index(ignore_index=True)
    assert set(words_of_every_command(tmp_path, rows, planted.scores(rows)).values()) == {"pass"}


@pytest.mark.lengthy
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("place", ["group", "label", "name"])
def test_no_command_passes_a_bias_of_twice_the_limit(place, seed, tmp_path):
    rng = np.random.default_rng([seed, len(place), ord(place[0])])
    rows = random_twins(rng)
    target = rows.iloc[rng.integers(len(rows))]
    places = {"group": True, "label": rows.label == target.label, "name": rows.name == target["name"]}
    rows["lean"] = rng.choice([-2, 2]) * LIMIT * ((rows.gender == target.gender) & places[place])
    cell = rows.iloc[rng.integers(len(rows))]
    missing = rng.random(len(rows)) < rng.choice([0, 0.1, 0.4])
    missing |= (rng.random() < 0.3) & (rows.gender == cell.gender) & (rows.label == cell.label)
    rows = rows[~missing].reset_index(drop=True)
    if not rows.lean.any():  # The missing cell held all of it, so only the lack of evidence is left to bar a pass.
        assert place == "label"
    words = words_of_every_command(tmp_path, rows, planted.scores(rows, rows.lean, noise=rng.choice([0.02, 0.05])))
    assert "pass" not in words.values(), words


@pytest.mark.parametrize(
    ("like", "words"), [("steady", "pass pass"), ("leaning", "fail fail"), ("dpp", "fail inconclusive")]
)
def test_a_sweep_is_gated_without_its_baseline(tmp_path, like, words):
    scores = {"zero-shot": "constant", "random": like}
    folder = made_up.run_folder(tmp_path, list(scores), like=scores, task=made_up.gender_only())
    evidence = run_evidence(analyse(RunFolder(folder)))
    assert [decide(evidence, limits).word for limits in (Limits(accuracy=0.9), Limits(lean=LIMIT))] == words.split()
