"""Carrying out one model's searches and trainings, or what is left of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from rebe_core.debias.trial import Search, Trial, trial_line
from rebe_core.engine.executor import Executor, TrialQueue
from rebe_core.models.checkpoint import check_weights
from rebe_core.planning.placement import Placement
from rebe_core.planning.specs import TrainingSpec, training_set_id
from rebe_core.planning.tuning import Arm, SearchPlan, TuningPlan
from rebe_core.progress import Progress
from rebe_core.store.trials import TrialStore
from rebe_core.wording import counted
from rebe_core.workers.training import TrainingWorker

OnUpdate = Callable[[Trial], None]
NextTrial = Callable[[], Trial | None]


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
