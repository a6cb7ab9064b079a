"""Running trainings on Ray Tune, with actors that keep their model.

Checkpoints travel to the driver inside the trials' results, and it stores them. So the actors need no disk in common
with it, and a search resumes from the run folder even if that has moved, which Tune's own restore cannot do.
"""

import logging
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from rebe_core.debias.training import State
from rebe_core.debias.trial import Trial
from rebe_core.engine.cluster import environment
from rebe_core.engine.coach import Coach, CoachSpec
from rebe_core.engine.resources import Placement
from rebe_core.errors import UserError, first_line
from rebe_core.results.ledger import Ledger
from rebe_core.scoring.checkpoint import silence_transformers

RESTARTS = 2
TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output prints a table even when asked for silence.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A checkpoint between two gradings has no objective.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # With it, Ctrl-C would look like the end of the search.
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
}


class TrainingActor(tune.Trainable):
    def setup(self, config: dict[str, str], spec: CoachSpec, begun: dict[str, tuple[Trial, State]], cpus: int) -> None:
        torch.set_num_threads(cpus)
        silence_transformers()
        self._spec, self._begun = spec, begun
        self._coach: Coach | None = None
        self.reset_config(config)

    def reset_config(self, config: dict[str, str]) -> bool:
        trial = Trial.model_validate_json(config["trial"])
        self._latest = self._begun.get(trial.key, (trial, {}))
        self._checkpoints: Iterator[tuple[Trial, State]] | None = None
        return True

    def step(self) -> dict[str, Any]:
        # Errors go back as data. Raised, they would cost the actor its model, and the user pages of tracebacks.
        try:
            self._coach = self._coach or Coach(self._spec)
        except Exception as error:  # It would be the same for every trial.
            problem = UserError(f"Cannot train with {self._spec.worker.model.name}: {_problem(error)}.")
            return {"done": True, "report": pickle.dumps(problem)}
        trial, state = self._latest
        graded = len(trial.checks)
        try:
            self._checkpoints = self._checkpoints or self._coach.train(trial, state)
            trial, state = next(self._checkpoints)
        except Exception as error:  # Whatever ends one trial, the others go on.
            trial = trial.model_copy(update={"status": "failed", "problem": _problem(error)})
        self._latest = trial.model_copy(deep=True), state
        result = {"done": trial.status != "running", "report": pickle.dumps(self._latest)}
        return (
            result | _rung(trial, len(trial.checks) - 1)
            if len(trial.checks) > graded and not result["done"]
            else result
        )


def run_trials(
    spec: CoachSpec,
    placement: Placement,
    ledger: Ledger,
    *,
    stored: Sequence[Trial],
    next_trial: Callable[[], Trial | None],
    on_update: Callable[[Trial], None],
) -> None:
    """Run what `next_trial` gives until it gives None. `stored` are the trials that the ledger has already."""
    session = _Session(ledger, next_trial, on_update, spec.worker.config.resources.wait_s)
    begun = {trial.key: (trial, ledger.state(trial.key)) for trial in stored if trial.unfinished}
    actor = tune.with_parameters(TrainingActor, spec=spec, begun=begun, cpus=placement.cpus)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with environment(**TUNE_ENVIRONMENT), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        tune.Tuner(
            tune.with_resources(actor, {"cpu": placement.cpus, "gpu": placement.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=_Source(session),
                scheduler=_Halving(len(spec.grading.steps), stored) if spec.grading else None,
                num_samples=-1,
                max_concurrent_trials=placement.actors,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                callbacks=[_Recorder(session)],
                stop=_Brake(session),
                failure_config=tune.FailureConfig(max_failures=RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    if session.error:
        raise session.error


class _Session:
    """What the driver knows while Tune runs. Its first error ends the run."""

    def __init__(
        self, ledger: Ledger, next_trial: Callable[[], Trial | None], on_update: Callable[[Trial], None], wait_s: int
    ) -> None:
        self._ledger, self._next_trial, self._on_update = ledger, next_trial, on_update
        self._wait_s, self._began = wait_s, time.monotonic()
        self._trials: dict[str, Trial] = {}
        self.started = False
        self.error: UserError | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()  # Tune pickles all that it is given, for a restore that is never used.

    def suggest(self, trial_id: str) -> dict[str, str] | None:
        if (trial := self._next_trial()) is None:
            return None
        self._trials[trial_id] = trial
        return {"trial": trial.model_copy(update={"losses": [], "checks": []}).model_dump_json()}

    def report(self, trial_id: str, report: tuple[Trial, State] | UserError, *, done: bool) -> None:
        if isinstance(report, UserError):
            self.error = report
            return
        trial, state = report
        if done and trial.status == "running":
            trial.status = "stopped"
        if done or len(trial.losses) > len(self._trials[trial_id].losses):  # A restarted actor catches up first.
            self._store(trial_id, trial, state)

    def lost(self, trial_id: str) -> None:
        problem = "its actor kept dying, most often for lack of memory"
        trial = self._trials[trial_id].model_copy(update={"status": "failed", "problem": problem})
        self._store(trial_id, trial, self._ledger.state(trial.key))

    def should_stop(self) -> bool:
        if not self.started and time.monotonic() - self._began > self._wait_s:
            self.error = UserError(
                f"Ray started no training actor in {self._wait_s} s. The cluster is busy or cannot grow: see "
                "'ray status', or raise resources.wait_s."
            )
        return self.error is not None

    def _store(self, trial_id: str, trial: Trial, state: State) -> None:
        self._trials[trial_id] = trial
        try:
            self._ledger.save(trial, state)
        except UserError as error:
            self.error = error
        else:
            self._on_update(trial)


class _Source(Searcher):
    def __init__(self, session: _Session) -> None:
        super().__init__()
        self._session = session

    def suggest(self, trial_id: str) -> dict[str, str] | str:
        return self._session.suggest(trial_id) or Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: object = None, error: bool = False) -> None:
        """The recorder has told the session already."""

    def save(self, checkpoint_path: str) -> None:
        """The ledger is its state."""


class _Recorder(tune.Callback):
    def __init__(self, session: _Session) -> None:
        self._session = session

    def on_trial_start(self, **_: Any) -> None:
        self._session.started = True

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:
        self._session.report(trial.trial_id, pickle.loads(result.pop("report")), done=result["done"])

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        self._session.lost(trial.trial_id)


class _Brake(tune.Stopper):
    def __init__(self, session: _Session) -> None:
        self._session = session

    def __call__(self, trial_id: str, result: object) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._session.should_stop()


class _Halving(ASHAScheduler):
    """ASHA that is first told the grades of the stored trials, so that a resumed search stops the same ones."""

    def __init__(self, gradings: int, stored: Sequence[Trial]) -> None:
        super().__init__("rung", "objective", "min", max_t=2 ** (gradings - 1), grace_period=1, reduction_factor=2)
        self._unfinished = {trial.key: trial for trial in stored if trial.unfinished}
        for trial in (trial for trial in stored if not trial.unfinished):
            self._replay(None, SimpleNamespace(trial_id=trial.key), trial)

    def on_trial_add(self, controller: Any, ray_trial: Any) -> None:
        trial = Trial.model_validate_json(ray_trial.config["trial"])
        self._replay(controller, ray_trial, self._unfinished.get(trial.key, trial))

    def _replay(self, controller: Any, ray_trial: Any, trial: Trial) -> None:
        super().on_trial_add(controller, ray_trial)
        for index in range(len(trial.checks)):
            self.on_trial_result(controller, ray_trial, _rung(trial, index))


def _rung(trial: Trial, index: int) -> dict[str, float]:
    return {"rung": 2**index, "objective": trial.checks[index].objective}


def _problem(error: Exception) -> str:
    if isinstance(error, torch.OutOfMemoryError):
        return "it ran out of GPU memory. Lower resources.train_tokens, or set train.gradient_checkpointing"
    text = first_line(error).rstrip(".")
    return text if isinstance(error, UserError) else f"{type(error).__name__}: {text}"
