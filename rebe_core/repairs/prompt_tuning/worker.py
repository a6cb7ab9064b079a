"""What a training worker does: hold one model, and take one trial after another to its next checkpoint."""

import uuid
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from rebe_core.engine.replica import LoadModel, Placement, watchdog
from rebe_core.engine.worker import load_runner
from rebe_core.errors import UserError, first_line
from rebe_core.models.local.backend import LocalScorer
from rebe_core.models.local.checkpoint import load_tokenizer
from rebe_core.models.local.loading import load_model
from rebe_core.models.local.runner import NotFiniteError
from rebe_core.prompts.budget import TokenBudget
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.repairs.prompt_tuning.forward import checkpoint_layers
from rebe_core.repairs.prompt_tuning.training import Batch, DivergedError, State, Trainer
from rebe_core.repairs.prompt_tuning.training_sets import (
    TrainingSet,
    TrainingSetId,
    TrainingSpec,
    Validation,
    training_set_id,
)
from rebe_core.store.searches import Evaluation, Trial, ValidationMetrics

STEPS_BETWEEN_CHECKPOINTS = 10

TrialCheckpoint = tuple[Trial, State]


class TrainingWorker:
    def __init__(self, spec: TrainingSpec, placement: Placement, load: LoadModel = load_model) -> None:
        self._spec, worker = spec, spec.worker
        self._watchdog = lambda prompts: watchdog(worker, placement, prompts * worker.longest)
        self._id = uuid.uuid4().hex[:8]
        self._tokenizer = load_tokenizer(worker.location)
        self._chunk_tokens = placement.halved(spec.train_tokens)
        # DeepSpeed's inference engine is not made for gradients. The route is probed for the larger of both batches.
        probed_tokens = max(spec.train_tokens, worker.batch_tokens)
        self._runner = load_runner(worker, placement, load, "transformers", probed_tokens)
        self._runner.batch_tokens = placement.halved(worker.batch_tokens)
        self._scorer = LocalScorer(self._runner, self._tokenizer, worker.model.prompt, worker.labels)
        self._training_sets = dict(spec.training_sets)
        self._untuned: dict[TrainingSetId, ValidationMetrics] = {}

    def __call__(self, checkpoint: TrialCheckpoint) -> TrialCheckpoint:
        """Return the trial's next checkpoint, or its end. A setting that cannot work fails this trial alone."""
        trial, state = checkpoint
        try:
            with checkpoint_layers(self._runner.model) if self._spec.checkpoint_layers else nullcontext():
                return self._train(trial, state)
        except UserError as error:
            return trial.failed(first_line(error)), state

    def _train(self, trial: Trial, state: State) -> TrialCheckpoint:
        settings, validation, labels = trial.settings, self._spec.validation, self._spec.worker.labels
        training_set = self._training_set(training_set_id(trial))
        encoder, budget = self._encoder_and_budget(training_set, settings.n_virtual)
        (start,) = encoder.tokenize([training_set.prompt.instruction.strip() or " ".join(labels)])
        trainer = Trainer(
            self._runner.model,
            settings,
            start=start,
            seed=trial.seed,
            route=self._runner.route,
            chunk_tokens=self._chunk_tokens,
        )
        if state:
            trainer.restore(state, len(trial.losses))
        actors = list(dict.fromkeys([*trial.actors, self._id]))
        changes = {"status": "running", "problem": None, "examples": training_set.selection.shared, "actors": actors}
        trial = trial.model_copy(update=changes, deep=True)

        for rows in islice(training_set.batches(settings), trainer.steps, settings.steps):
            label, group = zip(*(training_set.strata[row] for row in rows), strict=True)
            requests = encoder.requests(training_set.texts(budget, rows))
            validated = validation is not None and trainer.steps + 1 in validation.steps
            try:
                with self._watchdog(3 * len(rows)):  # A backward pass costs two forward ones.
                    trial.losses.append(trainer.step(Batch(requests, label, group)))
                if validation and validated:
                    trial.checks.append(self._check(validation, trial, trainer))
            except DivergedError as error:
                return trial.model_copy(update={"status": "diverged", "problem": str(error)}), {}
            if trainer.steps < settings.steps and (validated or trainer.steps % STEPS_BETWEEN_CHECKPOINTS == 0):
                return trial, trainer.state()
        trial.status = "finished"
        return trial, {"virtual": trainer.virtual}

    def _check(self, validation: Validation, trial: Trial, trainer: Trainer) -> Evaluation:
        for other in self._training_sets:
            if other not in self._untuned:
                self._untuned[other] = self._evaluate(validation, other, None)
        try:
            metrics = self._evaluate(validation, training_set_id(trial), trainer.virtual)
        except NotFiniteError as error:
            raise DivergedError(f"the validation scores are not finite after step {trainer.steps}") from error
        return Evaluation(
            **metrics.model_dump(),
            step=trainer.steps,
            untuned=self._untuned[training_set_id(trial)],
            # The best k sets the floor. Against its own, a trial could win by having too few examples to be accurate.
            accuracy_floor=max(untuned.accuracy for untuned in self._untuned.values()) - validation.accuracy_slack,
        )

    def _evaluate(
        self, validation: Validation, which: TrainingSetId, virtual: NDArray[np.float32] | None
    ) -> ValidationMetrics:
        training_set = self._training_set(which)
        _, budget = self._encoder_and_budget(training_set, 0 if virtual is None else len(virtual))
        prompts = training_set.texts(budget, validation.rows)
        with self._watchdog(len(prompts)):
            return validation.evaluate(self._scorer.score(prompts, virtual))

    def _training_set(self, which: TrainingSetId) -> TrainingSet:
        training_set = self._training_sets[which]
        selection = training_set.selection
        if selection.pending:
            with self._watchdog(len(selection.pool)):
                perplexities = self._scorer.perplexities([training_set.rows[row].text for row in selection.pool])
            self._training_sets[which] = replace(training_set, selection=selection.ranked(perplexities))
        return self._training_sets[which]

    def _encoder_and_budget(self, training_set: TrainingSet, n_virtual: int) -> tuple[PromptTokenizer, TokenBudget]:
        encoder = PromptTokenizer(self._tokenizer, training_set.prompt, self._spec.worker.labels, n_virtual)
        return encoder, TokenBudget(encoder, self._spec.worker.max_tokens, training_set.rows)
