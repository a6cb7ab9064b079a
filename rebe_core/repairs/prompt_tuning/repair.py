"""The repair of `rebe tune`: soft prompts that are searched for, trained for each seed, and saved as adapters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rebe_core.data.texts import text_hash
from rebe_core.engine.executor import Executor, TrialQueue
from rebe_core.engine.forecast import Preview
from rebe_core.engine.job import Job
from rebe_core.engine.planning.planner import Planner
from rebe_core.engine.replica import Placement
from rebe_core.models.local.checkpoint import check_weights, identity
from rebe_core.progress import Progress
from rebe_core.prompts.budget import Layout
from rebe_core.repairs.method import NothingToTestError, ToSave
from rebe_core.repairs.prompt_tuning.plan import Arm, SearchPlan, TuningPlan, plan_tuning
from rebe_core.repairs.prompt_tuning.training_sets import TrainingSpec, training_set_id
from rebe_core.repairs.prompt_tuning.worker import TrainingWorker
from rebe_core.store.classifiers import peft_files, weights_digest
from rebe_core.store.folder import ADAPTERS
from rebe_core.store.record import AdapterRef, Cell, RunRecord
from rebe_core.store.searches import ADAPTER_NAMES, Search, Trial, TrialStore, trial_line, validation_flaw
from rebe_core.wording import counted, slugs

OnUpdate = Callable[[Trial], None]
NextTrial = Callable[[], Trial | None]
FOR_COMPARISON = "It was made for a comparison. Its settings were not chosen or checked on the validation rows."
TUNING_ASSUMPTIONS = (
    "These are for a run from the start in which ASHA stops no trial and the largest k is chosen. A token of "
    "training costs about twice one of scoring, and three times with gradient checkpointing."
)


@dataclass
class TuningRuns:
    plan: TuningPlan
    executor: Executor
    trial_store: TrialStore
    bar: Progress
    steps_trained: int = 0

    def planned_placement(self) -> Placement | None:
        """Raise UserError now if the model cannot be trained here. One with stored trials may need no machine."""
        return None if any(search.stored(self.trial_store) for search in self.plan.searches) else self._placement()

    def search_and_train(self, log_trial: OnUpdate) -> tuple[list[Search], dict[Arm, list[Trial]]]:
        """Return the searches, and each arm's training for each seed. `log_trial` is given every checkpoint's trial."""
        plan, seeds = self.plan, self.plan.config.seeds
        searches = [self._search(search, log_trial) for search in plan.searches]
        wanted = {arm: [plan.training(arm, seed, searches) for seed in seeds] for arm in plan.arms(searches)}
        ended = self._train([trial for trials in wanted.values() for trial in trials], log_trial)
        return searches, {arm: [ended[trial.key] for trial in trials] for arm, trials in wanted.items()}

    def _placement(self) -> Placement:
        check_weights(self.plan.model.checkpoint.location)
        return self.executor.place(self.plan.requirements(self.plan.training_sets))

    def _search(self, search: SearchPlan, log_trial: OnUpdate) -> Search:
        plan, trials = self.plan, search.stored(self.trial_store)
        left = [number for number in range(search.trials) if number not in trials or trials[number].unfinished]
        numbers = iter(left)

        def next_trial() -> Trial | None:
            for number in numbers:
                if trial := trials.get(number) or plan.new_trial(search, number, [trials[i] for i in sorted(trials)]):
                    trials[number] = trial
                    return trial
            return None

        def keep(trial: Trial) -> None:
            assert trial.number is not None
            trials[trial.number] = trial
            log_trial(trial)

        if left:
            self.bar.stage(f"Searching for {plan.model.title}, {search.selector}. Trials left: {len(left)}")
            spec = plan.spec(plan.searched_sets(search.selector), validated=True)
            self._run(spec, list(trials.values()), len(left), next_trial, keep)
        validation = plan.validation_spec.validation
        return Search(
            model=plan.model.title,
            selector=search.selector,
            loss=search.loss,
            bias_measure=validation.bias_measure,
            validation_rows=len(validation.rows),
            trials=[trials[number] for number in sorted(trials)],
            accuracy_slack=plan.validation_spec.accuracy_slack,
        )

    def _train(self, wanted: Sequence[Trial], log_trial: OnUpdate) -> dict[str, Trial]:
        """Run the unfinished trainings. Return each as it ended, by its key."""
        trainings = {trial.key: self.trial_store.trial(trial.key) or trial for trial in wanted}

        def keep(trial: Trial) -> None:
            trainings[trial.key] = trial
            log_trial(trial)

        if left := [trial for trial in trainings.values() if trial.unfinished]:
            self.bar.stage(f"Training {counted(len(left), 'adapter')} for {self.plan.model.title}")
            spec, queue = self.plan.spec(list(map(training_set_id, left)), validated=False), iter(left)
            self._run(spec, left, len(left), lambda: next(queue, None), keep)
        return trainings

    def _run(
        self, spec: TrainingSpec, stored: Sequence[Trial], count: int, next_trial: NextTrial, keep: OnUpdate
    ) -> None:
        steps = {trial.key: len(trial.losses) for trial in stored}

        def on_update(trial: Trial) -> None:
            keep(trial)
            self.steps_trained += max(len(trial.losses) - steps.get(trial.key, 0), 0)
            steps[trial.key] = len(trial.losses)
            (self.bar.status if trial.status == "running" else self.bar.say)(trial_line(trial))

        queue = TrialQueue(
            store=self.trial_store,
            next_trial=next_trial,
            on_update=on_update,
            validations=len(spec.validation_spec.steps) if spec.validation_spec else 0,
            ended=[trial for trial in stored if not trial.unfinished],
        )
        placement = self._placement()
        placement = placement._replace(actors=min(placement.actors, count))
        self.executor.fetch(self.plan.model.checkpoint.location)
        self.executor.run_trials(partial(TrainingWorker, spec), spec.worker.model.name, queue, placement)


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
        self._earlier: list[Cell] = []
        """The cells of the folder's last run. An adapter keeps its path when another model joins."""
        self._adapters: dict[str, dict[str, Any]] = {}
        """Each adapter's own fields, by its path in the run folder."""

    def search(self, log_trial: Callable[[Trial], None]) -> RunRecord:
        job = self._job
        self._train(log_trial)
        job.notes += [f"{file.name} was damaged, and is trained again." for file in self._trial_store.damaged]
        models, files = {model.title: model.source.config for model in job.experiment.models}, {}
        for cell in (cell for cell in self._cells if cell.tuned):
            assert cell.tuned
            soft_prompt, model = self._adapters[cell.tuned.path]["soft_prompt"], models[cell.model]
            job.experiment.soft_prompts[cell.tuned.weights] = soft_prompt
            files[cell.tuned.path] = peft_files(soft_prompt, model.name, model.revision)
        job.folder.store_adapters(files)  # None can be loaded as a classifier before it is tested.
        record = job.experiment.record(self._cells, self._warnings)
        record.searches = self._searches
        record.trainings = [trial.key for trial in self.trials if trial.number is None]
        return record

    def to_save(self, record: RunRecord, shipped: str | None) -> list[ToSave]:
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

    def _train(self, log_trial: Callable[[Trial], None]) -> None:
        """Run every model's searches and trainings, and collect the adapters that they made."""
        job, folder = self._job, self._job.folder
        runs = [TuningRuns(plan, job.executor, self._trial_store, job.bar) for plan in self._plans]
        placed = [(placement.machine, run) for run in runs if (placement := run.planned_placement())]
        if previous := folder.previous_record():
            self._earlier = previous.cells
            if not previous.searches:
                job.bar.say(f"{folder} holds a sweep. Its predictions are kept, but this will replace its report.")
        job.begin_search()
        job.bar.say(f"Checkpoints go to {folder}")
        if placed:
            job.executor.fetch(*(run.plan.model.checkpoint.location for _, run in placed))
        # In the reverse order of the tests that follow, so that the last machines here are the first there.
        machines = {run.plan.model.title: machine for machine, run in placed}
        ordered = sorted(runs, key=lambda run: machines.get(run.plan.model.title, ("", 0)), reverse=True)
        trained = {run.plan.model.title: run.search_and_train(log_trial) for run in ordered}
        for run in runs:
            job.steps_trained += run.steps_trained
            self._add(run.plan, *trained[run.plan.model.title])
        if not self._adapters:
            raise NothingToTestError(_why_nothing(self.trials))

    def _add(self, plan: TuningPlan, searches: Sequence[Search], trained: Mapping[Arm, Sequence[Trial]]) -> None:
        """Add one model's trainings. An arm that lacks a seed is left out: its other seeds would flatter it."""
        experiment, config, model = plan.experiment, plan.config, plan.model
        self._searches += searches
        everything = chain(*(search.trials for search in searches), *trained.values())
        self.trials += {trial.key: trial for trial in everything}.values()
        titles = [other.title for other in experiment.models]
        prefix = f"{slugs(titles)[model.title]}." if len(titles) > 1 else ""
        search_of = {(search.selector, search.loss): search for search in searches}
        tuned: list[Cell] = []
        before = (cell.tuned.path for cell in self._earlier if cell.tuned and cell.model == model.title)
        if any(path.startswith(f"{ADAPTERS}/{name}-") for path in before for name in ADAPTER_NAMES.values()):
            prefix = ""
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
                tuned.append(cell)

        for selector in config.selectors:
            ks = {cell.k for cell in tuned if cell.selector == selector} or config.ks(selector, config.k)
            for k in sorted(ks):
                self._cells += [experiment.cell(model, selector, k, seed) for seed in config.seeds]
                self._cells += [cell for cell in tuned if (cell.selector, cell.k) == (selector, k)]


def adapter_fields(
    plan: TuningPlan, arm: Arm, trial: Trial, cell: Cell, soft_prompt: NDArray[np.float32]
) -> dict[str, Any]:
    """Return what a tuned classifier has beside the fields of any other."""
    experiment = plan.experiment
    training_set = plan.training_sets[training_set_id(trial)]
    layout = Layout.of(plan.config, arm.selector).shuffled_by(arm.order_seed)
    selection = training_set.selection
    examples = selection.pool if trial.examples is None else trial.examples
    if (
        trial.examples and layout.overflow == "trim"
    ):  # The classifier must hold those that are left in the tested prompts.
        queries = experiment.must_fit(cell)
        budget = Planner(experiment, estimate=True).budget(plan.model, cell)
        examples = examples[: len(replace(selection, shared=examples).contexts(budget, layout, queries, queries)[0])]
    trained_on = set(experiment.task.column("combination")[selection.pool])
    if experiment.task.origin:  # Another file may group the same texts in other ways.
        seen = [*selection.pool, *training_set.twins.values(), *examples]
        trained_on |= {str(text_hash(experiment.task.texts[row])) for row in seen}
    embedding = experiment.embedding if selection.per_query else None
    return {
        "soft_prompt": soft_prompt,
        "weights": weights_digest(soft_prompt),
        "settings": arm.settings,
        "attribute": experiment.attribute,
        "split": plan.config.split,
        "trained_on": sorted(trained_on),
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
    cells, trainings, step, validation_spec = len(ks) * seeds, 0, 0.0, 0.0
    if searches:
        changes = [name for name, _ in plan.changes(selector)]
        arms = 2 * len(searches) + len(changes)
        cells = (1 + changes.count("k") + arms) * seeds
        trainings = (arms - changes.count("order_seed")) * seeds - len(searches)
        ks = config.ks(selector, config.every_k)
        longest, query = plan.lengths[selector, max(ks), plan.seed]
        shared = plan.training_sets[selector, max(ks), plan.seed].selection.per_query is None
        step, validation_spec = (
            longest + rows * query if shared else rows * longest
            for rows in (config.train.batch_size, len(plan.validation_spec.validation.rows))
        )
    validations = trials * len(plan.validation_spec.steps) + len(searches) * len(ks)
    return {
        "model": plan.model.title,
        "selector": selector,
        "trials": trials,
        "trials_stored": sum(
            not trial.unfinished for search in searches for trial in search.stored(trial_store).values()
        ),
        "trainings": trainings,
        "cells": cells,
        "train_tokens": round((trials + trainings) * config.train.steps * step),
        "tokens": round(validations * validation_spec + plan.test_tokens[selector] * cells / len(ks) / seeds),
    }
