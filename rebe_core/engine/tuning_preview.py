"""The most that a tuning would compute."""

from typing import Any

from rebe_core.engine.tuning_plan import TuningPlan
from rebe_core.results.ledger import Ledger

NOTE = (
    "These are for a run from the start in which ASHA stops no trial and the largest k is chosen. A token of "
    "training costs about twice one of scoring, and three times with gradient checkpointing."
)


def work(plan: TuningPlan, selector: str, ledger: Ledger) -> dict[str, Any]:
    config, seeds = plan.config, len(plan.config.seeds)
    searches = [search for search in plan.searches if search.selector == selector]
    trials = sum(search.trials for search in searches)
    ks = config.ks(selector, config.k)
    cells, trainings, step, grading = len(ks) * seeds, 0, 0.0, 0.0
    if searches:
        changes = [name for name, _ in plan.changes(selector)]
        arms = 2 * len(searches) + len(changes)
        cells = (1 + changes.count("k") + arms) * seeds
        trainings = (arms - changes.count("order_seed")) * seeds - len(searches)
        ks = config.ks(selector, config.every_k)
        longest, query = plan.lengths[selector, max(ks), plan.seed]
        shared = plan.lessons[selector, max(ks), plan.seed].per_query is None
        step, grading = (
            longest + rows * query if shared else rows * longest
            for rows in (config.train.batch_size, len(plan.grading.validation.rows))
        )
    gradings = trials * len(plan.grading.steps) + len(searches) * len(ks)
    return {
        "model": plan.subject.title,
        "selector": selector,
        "trials": trials,
        "trials_stored": sum(not one.unfinished for search in searches for one in search.stored(ledger).values()),
        "trainings": trainings,
        "cells": cells,
        "train_tokens": round((trials + trainings) * config.train.steps * step),
        "tokens": round(gradings * grading + plan.test_tokens[selector] * cells / len(ks) / seeds),
    }
