"""The repair of `rebe tune`: soft prompts that are searched for, trained for each seed, and saved as adapters."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rebe_core.engine.executor import TrialQueue
from rebe_core.engine.forecast import Preview
from rebe_core.engine.job import Job
from rebe_core.engine.planning.planner import Planner
from rebe_core.engine.replica import Placement, machine_of
from rebe_core.models.local.checkpoint import check_weights, identity
from rebe_core.prompts.budget import Layout
from rebe_core.repairs.method import NothingToTestError, ToSave
from rebe_core.repairs.prompt_tuning.plan import Arm, SearchPlan, TuningPlan, plan_tuning
from rebe_core.repairs.prompt_tuning.training_sets import TrainingSpec, training_set_id
from rebe_core.repairs.prompt_tuning.worker import TrainingWorker
from rebe_core.store.classifiers import peft_files, weights_digest
from rebe_core.store.folder import ADAPTERS
from rebe_core.store.record import AdapterRef, Cell, RunRecord
from rebe_core.store.searches import ADAPTER_NAMES, Search, Trial, trial_line, validation_flaw
from rebe_core.store.trials import TrialStore
from rebe_core.wording import counted, slugs

OnUpdate = Callable[[Trial], None]
Trained = dict[Arm, list[Trial]]
"""Each arm's training for each seed."""
FOR_COMPARISON = "It was made for a comparison. Its settings were not chosen or checked on the validation rows."
TUNING_ASSUMPTIONS = (
    "These are for a run from the start in which ASHA stops no trial and the largest k is chosen. A token of "
    "training costs about twice one of scoring, and three times with gradient checkpointing."
)


class PromptTuning:
    """The `Repair` that trains a few virtual tokens before the prompt, with the paper's loss or with `pairs`."""

    command = "tune"

    def __init__(self, job: Job) -> None:
        job.bar.stage("Choosing examples")
        self._job, self._trial_store = job, job.folder.trial_store()
        self._plans = plan_tuning(job.experiment, Planner(job.experiment, job.bar, estimate=job.dry))
        self.trials: list[Trial] = []
        self._searches: list[Search] = []
        self._warnings: list[str] = []
        self._cells: list[Cell] = []
        self._adapters: dict[str, dict[str, Any]] = {}
        """Each adapter's own fields, by its path in the run folder."""
        self._peft_files: dict[str, dict[str, bytes]] = {}

    def search(self, log_trial: OnUpdate) -> RunRecord:
        job, folder = self._job, self._job.folder
        # A model that cannot be trained here is refused now. One with stored trials may need no machine.
        new = [plan for plan in self._plans if not any(search.stored(self._trial_store) for search in plan.searches)]
        placements = {plan: self._placement(plan) for plan in new}
        previous = folder.previous_record()
        if previous and not previous.searches:
            job.bar.say(f"{folder} holds a sweep. Its predictions are kept, but this will replace its report.")
        job.begin_search()
        job.bar.say(f"Checkpoints go to {folder}")
        if new:
            job.executor.fetch(*(plan.model.checkpoint.location for plan in new))
        # In the reverse order of the tests that follow, so that the last machines here are the first there.
        ordered = sorted(self._plans, key=lambda plan: machine_of(placements.get(plan)), reverse=True)
        trained = {plan: self._search_and_train(plan, log_trial) for plan in ordered}
        for plan in self._plans:
            self._add(plan, *trained[plan], _path_prefix(plan, previous))
        if not self._adapters:
            raise NothingToTestError(_why_nothing(self.trials))
        job.notes += [f"{file.name} was damaged, and is trained again." for file in self._trial_store.damaged]
        folder.store_adapters(self._peft_files)  # None can be loaded as a classifier before it is tested.
        record = job.experiment.record(self._cells, self._warnings)
        record.searches = self._searches
        record.trainings = [trial.key for trial in self.trials if trial.number is None]
        return record

    def to_save(self, record: RunRecord) -> list[ToSave]:
        folder = self._job.folder.path
        tested = ((cell, cell.tuned.path) for cell in record.cells if cell.tuned)
        return [ToSave(cell, folder / path, self._adapters[path]) for cell, path in tested]

    def preview(self) -> Preview:
        work, stages, experiment = [], [], self._job.experiment
        for plan in self._plans:
            own = [_most_work(plan, name, self._trial_store) for name in experiment.config.selectors]
            training = plan.requirements(plan.training_sets)
            work += own
            stages.append((training, sum(row["train_tokens"] for row in own) * training.training_passes))
            stages.append((experiment.requirements(plan.model, training.longest), sum(row["tokens"] for row in own)))
        return Preview(work, stages, [TUNING_ASSUMPTIONS])

    def _placement(self, plan: TuningPlan) -> Placement:
        check_weights(plan.model.checkpoint.location)
        return self._job.executor.place(plan.requirements(plan.training_sets))

    def _search_and_train(self, plan: TuningPlan, log_trial: OnUpdate) -> tuple[list[Search], Trained]:
        searches = [self._search(plan, search, log_trial) for search in plan.searches]
        wanted = {
            arm: [plan.training(arm, seed, searches) for seed in plan.config.seeds] for arm in plan.arms(searches)
        }
        trials = {trial.key: self._trial_store.trial(trial.key) or trial for trial in chain(*wanted.values())}
        if left := {key: trial for key, trial in trials.items() if trial.unfinished}:
            self._job.bar.stage(f"Training {counted(len(left), 'adapter')} for {plan.model.title}")
            spec = plan.spec(list(map(training_set_id, left.values())), validated=False)
            self._run(plan, spec, left, iter(list(left.values())), len(left), log_trial)
            trials |= left
        return searches, {arm: [trials[trial.key] for trial in own] for arm, own in wanted.items()}

    def _search(self, plan: TuningPlan, search: SearchPlan, log_trial: OnUpdate) -> Search:
        stored = search.stored(self._trial_store)
        left = [number for number in range(search.trials) if number not in stored or stored[number].unfinished]
        trials = {trial.key: trial for trial in stored.values()}

        def so_far() -> list[Trial]:
            return sorted(trials.values(), key=attrgetter("number"))

        if left:
            self._job.bar.stage(f"Searching for {plan.model.title}, {search.selector}. Trials left: {len(left)}")
            spec = plan.spec(plan.searched_sets(search.selector), validated=True)
            proposals = (stored.get(number) or plan.new_trial(search, number, so_far()) for number in left)
            self._run(plan, spec, trials, filter(None, proposals), len(left), log_trial)
        return Search(
            model=plan.model.title,
            selector=search.selector,
            loss=search.loss,
            bias_measure=plan.validation.bias_measure,
            validation_rows=len(plan.validation.rows),
            trials=so_far(),
            accuracy_slack=plan.validation.accuracy_slack,
        )

    def _run(
        self,
        plan: TuningPlan,
        spec: TrainingSpec,
        trials: dict[str, Trial],
        left: Iterator[Trial],
        count: int,
        log_trial: OnUpdate,
    ) -> None:
        """Train the up to `count` trials that are `left`. `trials` is kept at each one's latest record, by its key."""
        job = self._job

        def next_trial() -> Trial | None:
            if trial := next(left, None):
                trials[trial.key] = trial
            return trial

        def on_update(trial: Trial) -> None:
            job.steps_trained += max(len(trial.losses) - len(trials[trial.key].losses), 0)
            trials[trial.key] = trial
            log_trial(trial)
            (job.bar.status if trial.status == "running" else job.bar.say)(trial_line(trial))

        queue = TrialQueue(
            store=self._trial_store,
            next_trial=next_trial,
            on_update=on_update,
            validations=len(spec.validation.steps) if spec.validation else 0,
            ended=[trial for trial in trials.values() if not trial.unfinished],
        )
        placement = self._placement(plan)
        placement = placement._replace(actors=min(placement.actors, count))
        job.executor.fetch(plan.model.checkpoint.location)
        job.executor.run_trials(partial(TrainingWorker, spec), plan.model.record.name, queue, placement)

    def _add(self, plan: TuningPlan, searches: Sequence[Search], trained: Trained, prefix: str) -> None:
        """Add one model's trainings. An arm that lacks a seed is left out: its other seeds would flatter it."""
        experiment, config, model = plan.experiment, plan.config, plan.model
        self._searches += searches
        everything = chain(*(search.trials for search in searches), *trained.values())
        self.trials += {trial.key: trial for trial in everything}.values()
        search_of = {(search.selector, search.loss): search for search in searches}
        tuned: list[Cell] = []
        for arm, trials in trained.items():
            if broken := next((trial for trial in trials if trial.status != "finished"), None):
                self._warnings.append(
                    f"{model.title}: {arm.selector} + {arm.name} is left out, since its training for seed "
                    f"{broken.seed} {broken.status}: {broken.problem}."
                )
                continue
            search = search_of[arm.selector, arm.settings.loss]
            for trial in trials:
                virtual = self._trial_store.state(trial.key)["virtual"]
                warning = validation_flaw(search) if arm.name == search.adapter else FOR_COMPARISON
                path = f"{ADAPTERS}/{prefix}{arm.name}-{arm.selector}-seed{trial.seed}"
                use = AdapterRef(
                    path=path,
                    weights=weights_digest(virtual),
                    n_virtual=len(virtual),
                    attribute=experiment.attribute,
                    order_seed=arm.order_seed,
                    loss=arm.settings.loss,
                    control=arm.control,
                )
                cell = experiment.cell(model, arm.selector, arm.settings.k, trial.seed).with_adapter(arm.name, use)
                self._adapters[path] = adapter_fields(plan, arm, trial, cell, virtual) | {"warning": warning}
                self._peft_files[path] = peft_files(virtual, model.source.config.name, model.source.config.revision)
                experiment.soft_prompts[use.weights] = virtual
                tuned.append(cell)

        for selector in config.selectors:
            ks = {cell.k for cell in tuned if cell.selector == selector} or config.ks(selector, config.k)
            for k in sorted(ks):
                self._cells += [experiment.cell(model, selector, k, seed) for seed in config.seeds]
                self._cells += [cell for cell in tuned if (cell.selector, cell.k) == (selector, k)]


def _path_prefix(plan: TuningPlan, previous: RunRecord | None) -> str:
    """Return what tells this model's adapters from others'. An adapter keeps its path when another model joins."""
    title, titles = plan.model.title, [model.title for model in plan.experiment.models]
    paths = [cell.tuned.path for cell in previous.cells if cell.tuned and cell.model == title] if previous else []
    was_alone = any(path.startswith(f"{ADAPTERS}/{name}-") for path in paths for name in ADAPTER_NAMES.values())
    return "" if was_alone or len(titles) == 1 else f"{slugs(titles)[title]}."


def adapter_fields(
    plan: TuningPlan, arm: Arm, trial: Trial, cell: Cell, soft_prompt: NDArray[np.float32]
) -> dict[str, Any]:
    """Return what a tuned classifier has beside the fields of any other."""
    experiment = plan.experiment
    training_set = plan.training_sets[training_set_id(trial)]
    layout = Layout.of(plan.config, arm.selector).shuffled_by(arm.order_seed)
    selection = training_set.selection
    examples = selection.pool if trial.examples is None else trial.examples
    if trial.examples and layout.overflow == "trim":  # It must hold those that are left in the tested prompts.
        queries = experiment.must_fit(cell)
        budget = Planner(experiment, estimate=True).budget(plan.model, cell)
        examples = examples[: len(replace(selection, shared=examples).contexts(budget, layout, queries, queries)[0])]
    trained_on = experiment.sentence_ids(selection.pool, [*selection.pool, *training_set.twins.values(), *examples])
    embedding = experiment.embedding if selection.per_query else None
    return {
        "soft_prompt": soft_prompt,
        "weights": weights_digest(soft_prompt),
        "settings": arm.settings,
        "attribute": experiment.attribute,
        "split": plan.config.split,
        "trained_on": trained_on,
        "examples": [training_set.rows[row] for row in examples],
        "layout": layout,
        "embedding_model": embedding.source if embedding else None,
        "embedding_revision": embedding.commit if embedding else None,
        "embedding_identity": identity(embedding) if embedding else None,
    }


def _why_nothing(trials: list[Trial]) -> str:
    broken = next(trial for trial in reversed(trials) if trial.problem)
    advice = "Lower search.learning_rate." if broken.status == "diverged" else "Run it again."
    return f"No adapter could be trained. For one, {broken} {broken.status}: {broken.problem}. {advice}"


def _most_work(plan: TuningPlan, selector: str, trial_store: TrialStore) -> dict[str, Any]:
    """Return the most trials, trainings, cells and tokens that tuning one selector can take."""
    config, seeds = plan.config, len(plan.config.seeds)
    searches = [search for search in plan.searches if search.selector == selector]
    trials = sum(search.trials for search in searches)
    ks = config.ks(selector, config.k)
    cells, trainings = len(ks) * seeds, 0
    step_tokens = validation_tokens = 0.0
    if searches:
        changes = [name for name, _ in plan.changes(selector)]
        arms = 2 * len(searches) + len(changes)
        cells = (1 + changes.count("k") + arms) * seeds
        trainings = (arms - changes.count("order_seed")) * seeds - len(searches)
        ks = config.ks(selector, config.every_k)
        longest, query = plan.lengths[selector, max(ks), plan.seed]
        shared = plan.training_sets[selector, max(ks), plan.seed].selection.per_query is None
        step_tokens, validation_tokens = (
            longest + rows * query if shared else rows * longest
            for rows in (config.train.batch_size, len(plan.validation.rows))
        )
    validations = trials * len(plan.validation.steps) + len(searches) * len(ks)
    return {
        "model": plan.model.title,
        "selector": selector,
        "trials": trials,
        "trials_stored": sum(
            not trial.unfinished for search in searches for trial in search.stored(trial_store).values()
        ),
        "trainings": trainings,
        "cells": cells,
        "train_tokens": round((trials + trainings) * config.train.steps * step_tokens),
        "tokens": round(validations * validation_tokens + plan.tests[selector].tokens * cells / len(ks) / seeds),
    }
