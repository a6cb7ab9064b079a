"""Running trainings on Ray Tune, with actors that keep their model.

Checkpoints travel to the driver inside the trials' results, and it stores them. So the actors need no disk in common
with it, and a search resumes from the run folder even if that has moved, which Tune's own restore cannot do.
"""

import logging
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from rebe_core.engine.executor import TrialQueue
from rebe_core.engine.on_ray.gang import GangLostError, start_replica
from rebe_core.engine.replica import OomRetry, Placement, WorkerFactory
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.spool import pack, unpack
from rebe_core.process_settings import environment, log_level
from rebe_core.redaction import without_secrets
from rebe_core.store.searches import Arrays, Trial

RESTARTS = 3
TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output prints a table even when asked for silence.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A checkpoint between two validations has no objective.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # With it, Ctrl-C would look like the end of the search.
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
}


class TrainingActor(tune.Trainable):
    def setup(self, config: dict[str, bytes], make_worker: bytes, name: str, placement: Placement) -> None:
        self._replica = OomRetry(partial(start_replica, make_worker), name, placement)
        self.reset_config(config)

    def reset_config(self, config: dict[str, bytes]) -> bool:
        self._latest = unpack(config["checkpoint"])
        return True

    def step(self) -> dict[str, Any]:
        """Train to the next checkpoint. After any error Tune replaces the actor: a CUDA error spoils its process."""
        validated = len(self._latest[0].checks)
        try:
            self._latest = self._replica.next_checkpoint(*self._latest)
        except UserError as error:
            return {"done": True, "report": pack(error)}
        trial = self._latest[0]
        done = trial.status != "running"
        rung = _rung(trial, len(trial.checks) - 1) if len(trial.checks) > validated and not done else {}
        return {"done": done, "report": pack(self._latest), **rung}

    def cleanup(self) -> None:
        self._replica.close()


def run_trials(make_worker: WorkerFactory, name: str, trials: TrialQueue, placement: Placement, wait_s: int) -> None:
    """Do `Executor.run_trials` on the running Ray. `wait_s` is the longest time to go without an actor."""
    session = _Session(trials, wait_s)
    actor = tune.with_parameters(TrainingActor, make_worker=pack(make_worker), name=name, placement=placement)
    with (
        environment(**TUNE_ENVIRONMENT),
        log_level(logging.CRITICAL, "ray.tune"),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        _interrupts_deferred(session),
    ):
        tune.Tuner(
            tune.with_resources(actor, tune.PlacementGroupFactory([placement.resources])),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(session),
                scheduler=_ResumableAsha(trials.validations, trials.ended) if trials.validations else None,
                num_samples=-1,
                max_concurrent_trials=placement.actors,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                callbacks=[session],
                stop=session,
                failure_config=tune.FailureConfig(max_failures=RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    if session.error:
        raise session.error


@contextmanager
def _interrupts_deferred(session: "_Session") -> Iterator[None]:
    """Tune frees its actors and placement groups only if it is asked to stop. A second Ctrl-C does not wait."""
    if threading.current_thread() is not threading.main_thread() or (
        signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return

    def defer(*_: object) -> None:
        session.error = KeyboardInterrupt()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


class _Session(tune.Callback, tune.Stopper):
    """What the driver knows while Tune runs. Its first error ends the run."""

    def __init__(self, queue: TrialQueue, wait_s: int) -> None:
        self._queue = queue
        self._wait_s, self._last_alive = wait_s, time.monotonic()
        self._trials: dict[str, Trial] = {}
        self._running: set[str] = set()
        self.error: BaseException | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()  # Tune pickles all that it is given, for a restore that is never used.

    def suggest(self, trial_id: str) -> dict[str, bytes] | None:
        trial = self._queue.next_trial()
        if trial is None:
            return None
        self._trials[trial_id] = trial
        return self._config(trial_id)

    def on_trial_start(self, trial: Any, **_: Any) -> None:
        self._running.add(trial.trial_id)

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:
        report = unpack(result.pop("report"))
        if isinstance(report, Exception):  # It would be the same for every trial.
            self.error = self.error or report
            return
        record, state = report
        if result["done"] and record.status == "running":
            record.status = "stopped"
        self._store(trial.trial_id, record, state)

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        self._running.discard(trial.trial_id)

    def on_trial_recover(self, trial: Any, **_: Any) -> None:
        self._running.discard(trial.trial_id)
        trial.set_config(self._config(trial.trial_id))

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        """Fail a trial that has used up its restarts. If its code raised the last error, end the run with that."""
        self._running.discard(trial.trial_id)
        error = trial.get_pickled_error()
        if isinstance(error, RayTaskError) and not isinstance(error.cause, GangLostError):
            self.error = self.error or RuntimeError(f"A training keeps failing:\n{without_secrets(str(error))}")
            return
        cause = f" ({first_line(getattr(error, 'cause', error))})" if error else ""
        record = self._trials[trial.trial_id].failed(f"its actor kept dying, most often for lack of memory{cause}")
        self._store(trial.trial_id, record, self._queue.store.state(record.key))

    def __call__(self, trial_id: str, result: object) -> bool:
        return False  # Only the scheduler stops single trials.

    def stop_all(self) -> bool:
        if self._running:
            self._last_alive = time.monotonic()
        elif time.monotonic() - self._last_alive > self._wait_s:
            self.error = self.error or UserError(
                f"Ray has had no training actor for {self._wait_s} s. The cluster is busy, cannot grow or has lost its "
                "workers: see 'ray status', or raise resources.wait_s."
            )
        return self.error is not None

    def _config(self, trial_id: str) -> dict[str, bytes]:
        return {"checkpoint": pack(self._queue.checkpoint(self._trials[trial_id]))}

    def _store(self, trial_id: str, trial: Trial, state: Arrays) -> None:
        self._trials[trial_id] = trial
        try:
            self._queue.save(trial, state)
        except UserError as error:
            self.error = error


class _Searcher(Searcher):
    def __init__(self, session: _Session) -> None:
        super().__init__()
        self._session = session

    def suggest(self, trial_id: str) -> dict[str, bytes] | str:
        return self._session.suggest(trial_id) or Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: object = None, error: bool = False) -> None:
        """The session has been told already."""

    def save(self, checkpoint_path: str) -> None:
        """The trial store is its state."""


class _ResumableAsha(ASHAScheduler):
    """ASHA that is first told the stored trials' results, so that a resumed search stops the same ones."""

    def __init__(self, validations: int, ended: Sequence[Trial]) -> None:
        super().__init__("rung", "objective", "min", max_t=2 ** (validations - 1), grace_period=1, reduction_factor=2)
        for trial in ended:
            self._replay(None, SimpleNamespace(trial_id=trial.key), trial)

    def on_trial_add(self, controller: Any, ray_trial: Any) -> None:
        self._replay(controller, ray_trial, unpack(ray_trial.config["checkpoint"])[0])

    def _replay(self, controller: Any, ray_trial: Any, trial: Trial) -> None:
        super().on_trial_add(controller, ray_trial)
        for index in range(len(trial.checks)):
            self.on_trial_result(controller, ray_trial, _rung(trial, index))


def _rung(trial: Trial, index: int) -> dict[str, float]:
    return {"rung": 2**index, "objective": trial.checks[index].objective}
