"""What a tuning decides before and between its trainings. None of this needs Ray."""

from itertools import islice, product

import numpy as np
import pandas as pd
import pytest

import rebe_core
from rebe_core.config.loading import PRESET_FOLDERS, load_config, load_tune_config, parse_overrides
from rebe_core.errors import UserError
from rebe_core.repairs.prompt_tuning.plan import Arm
from rebe_core.repairs.prompt_tuning.training_sets import validation_steps
from rebe_core.store.searches import validation_flaw
from tests import made_up, tables


def test_a_changed_twin_outside_the_pool_makes_a_training_on_pairs_stale(plan_of, tmp_path):
    def plan():
        tables.save(tmp_path / "mine.csv", rows)
        return plan_of(task={"path": tmp_path / "mine.csv", "pair": "pair"}, split="paper", **{"train.loss": "pairs"})

    rows = pd.DataFrame(
        {"text": f"Text {i}.", "label": "ab"[i // 2 % 2], "gender": "fm"[i % 2], "pair": i // 2} for i in range(400)
    )
    before = plan()
    training_set = before.training_sets["random", 1, 0]
    # The first row of a set names it, so the pool would show a change in that one.
    twin = next(row for row in training_set.twins.values() if row % 2 and row not in training_set.selection.pool)
    rows.loc[twin, "text"] = "Corrected."
    after = plan()
    assert after.training_sets["random", 1, 0].key == training_set.key
    assert after.searches[0].key != before.searches[0].key


@pytest.mark.parametrize(("split", "attribute"), list(product(("matched", "paper"), ("gender", "race"))))
def test_no_test_or_validation_row_is_trained_on(plan_of, split, attribute):
    selectors, losses = ["random", "counterfactual", "similarity"], ["contrastive", "pairs"]
    sizes = {"k": 4, "seeds": 3, "pool_size": 120, "test_size": 600, "search.validation_size": 200}
    plan = plan_of(split=split, attribute=attribute, selectors=selectors, **sizes, **{"train.loss": losses})
    task, splits, validated = plan.experiment.task, plan.experiment.splits, set(plan.validation.rows)
    assert len(validated) == 200
    kin = task.column("combination" if split == "matched" else "row_id")
    assert all(set(kin[list(validated)]).isdisjoint(kin[one.test]) and len(one.test) == 600 for one in splits.values())

    for ((_, _, seed), training_set), loss in product(plan.training_sets.items(), losses):
        held_out = set(kin[[*splits[seed].test, *(validated if seed == 0 else ())]])
        settings = plan.new_trial(plan.searches[0], 0, []).settings.model_copy(update={"loss": loss})
        for batch in islice(training_set.batches(settings), 40):
            assert len(batch) == 8
            assert None not in task.column(attribute)[batch]
            for row in batch:
                examples = training_set.selection.shared or training_set.selection.per_query[row]
                assert row not in examples
                assert held_out.isdisjoint(kin[[row, *examples]])
                assert training_set.selection.shared or kin[row] not in kin[examples]
            if loss == "pairs":
                differs = {
                    name: task.column(name)[batch[0::2]] != task.column(name)[batch[1::2]] for name in task.groups
                }
                assert all((differs[name] == (name == attribute)).all() for name in task.groups)
                assert (task.column("set_id")[batch[0::2]] == task.column("set_id")[batch[1::2]]).all()


@pytest.mark.parametrize(
    ("changes", "stale"),
    [
        ({"resources.train_tokens": 64, "train.gradient_checkpointing": True, "vary.alpha": 0}, (False, False)),
        ({"seeds": 9, "test_size": "all"}, (False, False)),
        ({"search.validation_size": 32}, (True, False)),
        ({"search.accuracy_slack": 0.1}, (True, False)),
        ({"train.steps": 5}, (True, True)),
        ({"attribute": "race"}, (True, True)),
        ({"pool_size": 48}, (True, True)),
        ({"order": "nearest-last"}, (True, True)),
        ({"prompt.instruction": "Say."}, (True, True)),
        ({"models.dtype": "bfloat16"}, (True, True)),
    ],
)
def test_which_searches_and_trainings_a_setting_makes_stale(plan_of, changes, stale):
    def keys(plan):
        arm = Arm("rebe", "random", plan.new_trial(plan.searches[0], 0, []).settings)
        return plan.searches[0].key, plan.training(arm, 1, []).key

    assert tuple(a != b for a, b in zip(keys(plan_of()), keys(plan_of(**changes)), strict=True)) == stale


def test_when_trials_are_graded():
    assert [validation_steps(*case) for case in [(100, 2), (12, 0), (3, 5)]] == [[25, 50, 100], [12], [1, 2, 3]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("search.alpha=1.5", "search.alpha: should be less than or equal to 1, not 1.5"),
        ("search.tau=0.1,0", "search.tau: should be greater than 0"),
        ("search.tau=.nan", "search.tau: should be a finite number"),
        ("search.n_virtual=2.5", "search.n_virtual: should be a valid integer"),
        ("search.alpha=[]", "one or more values"),
        ("search.alpha={low: 0}", "a range is written"),
        ("search.alpha={low: 0, high: 1}", "a grid takes lists"),
        ("search.method=random;search.alpha={low: 0, high: 1, log: true}", "low above 0"),
        ("search.trials=3", "a grid tries every combination"),
        ("search.nvirtual=3", "Did you mean 'n_virtual'"),
        ("train.loss=pair", "Did you mean 'pairs'"),
        ("train.loss=pairs;train.batch_size=7", "Make train.batch_size even"),
        ("train.selectors=dpp", "no selector is in both"),
        ("adapters=x", "use 'rebe sweep'"),
        ("vary.k=40", "leaves no pool rows"),
        ("pool_size=3", "too few to compare the groups"),
        ("search.validation_size=4", "at least 8"),
        ("search.validation_size=8;attribute=race", "no two groups of race"),
        ("search.validation_size=5000", "has 1,680 rows for validation"),
        ("search.n_virtual=1000", "with 1000 virtual tokens: the prompt does not fit"),
    ],
)
def test_a_mistake_is_refused_before_any_work(small_tuning, settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        rebe_core.tune(
            small_tuning, overrides=parse_overrides(settings.split(";")), out=tmp_path / "run", progress=False
        )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("preset", sorted(file.name.removesuffix(".yaml") for file in PRESET_FOLDERS["tune"].iterdir()))
def test_each_preset_can_be_shrunk(rebe, preset, models, embedder, tmp_path):
    task = []
    if preset.startswith("jigsaw"):
        tables.comments(400).to_csv(tmp_path / "train.csv")
        task = [f"task.path={tmp_path / 'train.csv'}"]
    config = load_tune_config(preset=preset, overrides=parse_overrides(task))
    assert (config.k, len(config.seeds)) == (([1, 2], 2) if preset == "quick" else ([18], 30))
    assert (config.split == "paper") == (preset != "quick" and not task)
    small = [
        f"models={models['llama']}",
        f"embedding_model={embedder}",
        "seeds=1",
        "k=2",
        "pool_size=40",
        "test_size=16",
    ]
    small += ["search.validation_size=16", "vary.k=4", *task]
    options = [part for one in small for part in ("--set", one)]
    code, out, errors = rebe("tune", "--preset", preset, *options, "--dry-run", "--out", tmp_path / "run")
    assert (code, "tokens of training" in out, (tmp_path / "run").exists()) == (0, True, False), errors


def test_a_preset_of_the_other_command_is_named_as_such():
    with pytest.raises(UserError, match="It is one of 'rebe tune'"):
        load_config(preset="ablation")


@pytest.mark.parametrize(("asked", "expected"), [("auto", "lean"), ("gaps", "gaps")])
def test_a_search_takes_the_lean_unless_it_is_asked_for_the_gaps(plan_of, asked, expected):
    assert plan_of(**{"search.objective": asked}).validation.objective == expected


def test_the_lean_as_an_objective_cannot_be_gamed_and_needs_twins(plan_of):
    validation = plan_of(**{"search.validation_size": 120}).validation
    scores = 3 * np.eye(4)[validation.label]
    scores[:, 0] += 0.3 * validation.sample.group
    found = [validation.evaluate(changed).bias for changed in (scores, scores / 10, scores + np.arange(4), 0 * scores)]
    assert found == pytest.approx([0.1, 0.1, 0.1, 1])
    assert plan_of(split="paper").validation.bias_measure == "mean of the three gaps"
    with pytest.raises(UserError, match="have no lean for gender"):
        plan_of(split="paper", **{"search.objective": "lean"})


def test_trials_with_no_lean_are_ranked_by_their_soft_gap_and_may_ship():
    found = made_up.search(0, 0).model_copy(update={"bias_measure": "lean"})
    (trial,) = found.trials
    checks = [[trial.checks[0].model_copy(update={"tie_break": gap})] for gap in (0.02, 0.01, 0.03)]
    found.trials = [trial.model_copy(update={"number": i, "checks": own}) for i, own in enumerate(checks)]
    assert (found.best.number, validation_flaw(found)) == (1, None)
