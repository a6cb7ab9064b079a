"""What the tests have Ray's workers load. They import it by name, so it cannot stand in a test."""

import ctypes
import os
import resource
import threading
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import torch

from rebe_core.engine.on_ray.gang import Gang
from rebe_core.engine.replica import Placement
from rebe_core.fileio.spool import pack
from rebe_core.models.local.last_layer import attached, logit_slopes
from rebe_core.models.local.loading import load_model
from rebe_core.models.local.runner import ModelRunner
from rebe_core.models.model import LastLayerLora
from rebe_core.repairs.prompt_tuning.forward import checkpoint_layers
from rebe_core.repairs.prompt_tuning.training import Trainer


def random_lora(layer, width, hidden, size=0.1):
    rng = np.random.default_rng(0)
    return LastLayerLora(layer, *(size * rng.normal(size=shape).astype("f") for shape in ((2, width), (hidden, 2))))


def measure(folder, dtype, requests, batch, settings, ranks=1):
    """Scores, scores behind an adapter, a gradient, and the parameters that this process holds."""
    model = load_model(folder, dtype=dtype, ranks=ranks)
    runner = ModelRunner(model, longest=max(one.length for one in (*requests, *batch.requests)), batch_tokens=48)
    trainer = Trainer(model, settings, start=(5, 6), seed=0, route=runner.route, chunk_tokens=60)
    found = {"route": runner.route, "scores": runner.score(requests)}
    found["tuned"] = runner.score(batch.requests, trainer.virtual)
    if layer := model.shape.last_layer:
        request = requests[0]
        found["activations"] = runner.gather(requests)[1]
        found["slopes"] = logit_slopes(model, request.context, request.forking_tokens)
        with attached(model, random_lora(layer, found["activations"].shape[-1], found["slopes"].shape[-1])):
            found["repaired"] = runner.score(requests)
    checkpoint_layers(model)
    found["gradient"] = trainer.gradient(batch)[0].numpy()
    found["frequencies"] = [one.clone() for name, one in model.module.named_buffers() if name.endswith(".inv_freq")]
    return found | {"held": sum(one.numel() for one in model.module.parameters())}


def measurer(placement, load):
    """It also counts the calls of DeepSpeed's all-reduce for inference, which on two GPUs would compile a kernel."""
    from deepspeed.comm.torch import TorchBackend

    calls, reduce = [], TorchBackend.inference_all_reduce
    TorchBackend.inference_all_reduce = lambda *args, **options: calls.append(1) or reduce(*args, **options)
    return lambda request: measure(*request, ranks=placement.ranks) | {"fast_collectives": len(calls)}


def one_rank_late(folder, mark, placement, load):
    """Its worker says whether the last rank had begun to load when this one's load returned."""
    if os.environ["RANK"] == str(placement.ranks - 1):
        time.sleep(10)
        Path(mark).touch()
    load(folder, ranks=placement.ranks)
    all_began = Path(mark).exists()
    return lambda _: all_began


def watcher(pid, placement, load):
    """Its worker gives its own process, and whether process `pid` still had memory when it loaded."""
    alive = False
    with suppress(psutil.NoSuchProcess):
        alive = bool(pid and psutil.Process(pid).memory_info().rss)
    return lambda _: (os.getpid(), alive)


class SlowlyReplacedGang:
    def old_rank_is_alive_at_the_new_load(self):
        placement, began = Placement(1, 1, 0, ranks=2), time.monotonic()
        old = Gang(pack(partial(watcher, None)), placement)
        pid, _ = old.handle(None)
        threading.Timer(2 * (time.monotonic() - began), old.close).start()  # Twice as long as a gang takes to start.
        with closing(Gang(pack(partial(watcher, pid)), placement)) as new:
            return new.handle(None)[1]


def cramped(make_worker, spare_bytes, placement, load):
    """A real model in a process, or in the last of a gang's, that may allocate only so much more."""
    if os.environ.get("RANK", "0") == str(placement.ranks - 1):
        most = psutil.Process().memory_info().data + spare_bytes
        resource.setrlimit(resource.RLIMIT_DATA, (most, resource.RLIM_INFINITY))
    return make_worker(placement, load)


def obedient(placement, load):
    """A shard's first row is what to do, and a file that gains a line each time."""

    def work(rows):
        order, file = rows["order"][0].as_py(), rows["file"][0].as_py()
        with Path(file).open("a") as tries:
            tries.write(f"{placement.halvings}\n")
        if order == "allocate":
            torch.empty(2**60, dtype=torch.uint8)
        if order == "raise":
            raise KeyError("a fault")
        if order == "die":
            os._exit(1)
        time.sleep({"sleep": 600, "nap": 2}.get(order, 0))
        return pa.table({"file": [file], "rows": [len(rows)], "pid": [os.getpid()]})

    return work


def stalling(make_worker, file, placement, load):
    """A real worker whose model blocks in its first forward pass of all, with the GIL held."""
    worker = make_worker(placement, load)

    def block(*_):
        if not Path(file).exists():
            Path(file).touch()
            ctypes.PyDLL(None).sleep(600)

    torch.nn.modules.module.register_module_forward_pre_hook(block)
    return worker


def stalling_in_its_load(make_worker, file, placement, load):
    """A real worker whose first load of all blocks in the last rank, with the GIL held."""

    def slow_load(*source, **options):
        if os.environ["RANK"] == str(placement.ranks - 1) and not Path(file).exists():
            Path(file).touch()
            ctypes.PyDLL(None).sleep(600)
        return load(*source, **options)

    return make_worker(placement, slow_load)
