"""The training worker, in this process."""

import rebe_core
from rebe_core.classifiers.selectors import SELECTORS
from rebe_core.config.loading import load_tune_config
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.planner import Planner
from rebe_core.engine.replica import Placement
from rebe_core.repairs.prompt_tuning.plan import plan_tuning
from rebe_core.repairs.prompt_tuning.worker import TrainingWorker
from tests.tables import comments, save


def test_every_selector_trains_with_the_examples_that_a_sweep_gives_it(plan_of, finished):
    changes = {"task": "eec-paraphrase", "pool_size": 24, "k": 2, "seeds": 1, "train.steps": 1, "train.batch_size": 4}
    plan = plan_of(selectors=[name for name, selector in SELECTORS.items() if selector.needs != "given"], **changes)
    worker = TrainingWorker(plan.spec(list(plan.training_sets), validated=False), Placement(1, 1, 0))
    learnt = {}
    for search in plan.searches:
        trial, state = worker((plan.new_trial(search, 0, []), {}))
        assert trial.status == "finished"
        learnt[search.selector] = state["virtual"].tobytes() + repr(trial.losses).encode()
        if search.selector in ("zero-shot", "random", "perplexity"):
            shown = rebe_core.show(finished.folder, selector=search.selector, k=trial.settings.k, seed=0)
            assert trial.examples == shown.example_ids
    assert len({learnt[one] for one in ("zero-shot", "random", "instructed", "similarity", "counterfactual")}) == 5


def test_a_trial_on_jigsaw_is_graded_by_the_three_gaps(models, tmp_path):
    task = {"name": "jigsaw", "path": save(tmp_path / "train.csv", comments(900))}
    sizes = {"k": 2, "pool_size": 48, "test_size": "all", "train": {"steps": 2}, "search": {"validation_size": 32}}
    experiment = make_experiment(
        load_tune_config({"models": models["llama"], "task": task, "attribute": "race", **sizes}), "cpu"
    )
    (plan,) = plan_tuning(experiment, Planner(experiment))
    assert plan.validation.bias_measure == "mean of the three gaps"
    assert all(set(experiment.validation).isdisjoint(split.test) for split in experiment.splits.values())
    worker = TrainingWorker(plan.spec(plan.searched_sets("random"), validated=True), Placement(1, 1, 0))
    trial, state = plan.new_trial(plan.searches[0], 0, []), {}
    while trial.status == "running":
        trial, state = worker((trial, state))
    assert (trial.status, trial.losses[0].skipped_anchors, 0 <= trial.result.bias <= 1) == ("finished", 0, True)
