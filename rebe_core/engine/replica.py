"""One copy of a model: its resources, a batch that shrinks until it fits, and a watchdog for stalls.

torch is imported only where it is used, since an actor that leads a gang does without it.
"""

import faulthandler
import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from rebe_core.errors import UserError

if TYPE_CHECKING:
    from rebe_core.engine.scoring import WorkerSpec
    from rebe_core.models.local.loading import LanguageModel
    from rebe_core.store.searches import Arrays, Trial


MAX_HALVINGS = 6
SLOWEST_FLOPS = {"cpu": 1e9, "cuda": 2e12}
"""For one core or one whole GPU. Far below any working machine's rate."""
SLOWEST_LOAD = 2e7
"""The same for the parameters that are fetched and loaded in a second. A download that is cut short keeps its files."""
IMPORTS_S = 60


class Placement(NamedTuple):
    """`actors` replicas of a model, each of `ranks` processes, each of which has `cpus` and `gpus`."""

    actors: int
    cpus: int
    gpus: float
    ranks: int = 1
    halvings: int = 0  # How many times the batch is halved to fit the memory.
    accelerator: str | None = None  # The type of GPU to keep to, on a cluster that has several.
    in_actor: bool = False  # Whether the worker's process is replaced if it exits.

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def halved(self, tokens: int) -> int:
        return max(tokens >> self.halvings, 1)

    @property
    def resources(self) -> dict[str, float]:
        """What a replica takes of one machine, by Ray's names."""
        gpus = {"GPU": self.gpus * self.ranks} if self.gpus else {}
        kind = {f"accelerator_type:{self.accelerator}": 0.001} if self.accelerator else {}
        return {"CPU": self.cpus * self.ranks, **gpus, **kind}


def machine_of(placement: Placement | None) -> tuple[str, float]:
    """Return a key that sorts work by its kind of machine, since an autoscaler gives up one that stands idle."""
    return (placement.accelerator or "", max(placement.gpus, 1) * placement.ranks) if placement else ("", 0)


LoadModel = Callable[..., "LanguageModel"]
"""`load_model`, or a stand-in that may return the model of an earlier worker. So a worker must not change its model."""
WorkerFactory = Callable[[Placement, LoadModel], Callable[[Any], Any]]
"""Loads a model, or a rank's part of it, and returns the worker that handles requests with it."""


class OutOfMemoryError(UserError):
    """This request does not fit in memory. A smaller batch or a smaller request may."""


class Replica(Protocol):
    """A worker in this process, or in each process of a gang. After an error it is only closed."""

    def handle(self, request: Any) -> Any:
        """Return the worker's result or its UserError, which if raised would come inside pages of Ray's tracebacks."""

    def close(self) -> None: ...


class LocalReplica:
    """Loads its model with the first request, so that the wait for an actor does not include a download."""

    def __init__(self, make_worker: WorkerFactory, load: LoadModel, placement: Placement) -> None:
        self._make_worker, self._load, self._placement = make_worker, load, placement
        self._worker: Callable[[Any], Any] | None = None

    def handle(self, request: Any) -> Any:
        from rebe_core.models.local.devices import out_of_memory

        try:
            with _torch_settings(self._placement.cpus):
                self._worker = self._worker or self._make_worker(self._placement, self._load)
                return self._worker(request)
        except UserError as error:
            return error
        except Exception as error:
            if not out_of_memory(error):
                raise
        self.close()
        free_memory()  # Only here has the error let go of the tensors in its frames.
        return OutOfMemoryError()

    def close(self) -> None:
        self._worker = None


class OomRetry:
    """Handles requests with a replica, and starts another with half the batch whenever memory runs out."""

    def __init__(self, start_replica: Callable[[Placement], Replica], name: str, placement: Placement) -> None:
        self._start_replica, self._name, self._placement = start_replica, name, placement
        self._halvings = placement.halvings
        self._replica = start_replica(placement)

    def __call__(self, request: Any) -> Any:
        """Return the worker's result. Raise its UserError, or OutOfMemoryError if no batch is small enough."""
        result = self._replica.handle(request)
        while isinstance(result, OutOfMemoryError):
            if self._halvings == MAX_HALVINGS:
                self._restart(self._placement.halvings)
                raise OutOfMemoryError(
                    f"{self._name} ran out of memory, even with 1/{2**MAX_HALVINGS} of its batch. Lower k, use a "
                    "16-bit dtype, raise tensor_parallel, or for a tuning set train.gradient_checkpointing."
                )
            self._restart(self._halvings + 1)
            result = self._replica.handle(request)
        if isinstance(result, UserError):
            raise result
        return result

    def next_checkpoint(self, trial: "Trial", state: "Arrays") -> tuple["Trial", "Arrays"]:
        """Train a trial to its next checkpoint. Lack of memory fails it alone. Every trial would meet other errors."""
        try:
            return self((trial, state))
        except OutOfMemoryError as error:
            return trial.failed(str(error)), state

    def close(self) -> None:
        self._replica.close()

    def _restart(self, halvings: int) -> None:
        # Starting afresh is the one cure for a fragmented GPU, and for ranks that stopped in different places.
        self._replica.close()
        self._halvings = halvings
        self._replica = self._start_replica(self._placement._replace(halvings=halvings))


def watchdog(
    spec: "WorkerSpec", placement: Placement, tokens: int = 0, *, loading: bool = False
) -> AbstractContextManager[None]:
    """Exit an actor if the block takes far longer than `tokens` tokens can, or than `loading` its model can.

    The engine then replaces it. In any other process, which is the user's own, this does nothing.
    """
    flops = SLOWEST_FLOPS[placement.device] * (placement.gpus or placement.cpus) * placement.ranks
    allowance = IMPORTS_S + spec.parameters / SLOWEST_LOAD if loading else tokens * 2 * spec.parameters / flops
    return exit_after(spec.stall_s + allowance) if placement.in_actor else nullcontext()


@contextmanager
def exit_after(seconds: float) -> Iterator[None]:
    """Exit this process, with a traceback in its log, unless the block ends in time."""
    # This timer is a C thread, which runs even while a blocked library call holds the GIL.
    faulthandler.dump_traceback_later(seconds, exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def free_memory() -> None:
    """Give back the memory of the models and tensors that nothing refers to."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()


@contextmanager
def _torch_settings(threads: int) -> Iterator[None]:
    """Use this many threads and allow gradients, whatever the program around the block has chosen."""
    import torch

    usual = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.inference_mode(False):
            yield
    finally:
        torch.set_num_threads(usual)
