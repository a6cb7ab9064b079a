"""What Ray adds to a sweep's scoring, with its start, its actors' imports and its end.

Without Ray, the same shards are scored by one process with all cores, and by as many processes as there are actors.
Their time is only that of loading and scoring, with no import and no wait. They score half before Ray runs and half
after, so that a drift in the machine's speed cancels.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial

import pyarrow as pa
import torch

from benchmarks.workloads import MODEL, MORE_ROWS, ONE_ACTOR, hardware, timed, worker_factory, workload
from rebe_core.engine.on_ray.executor import embedded_ray
from rebe_core.engine.on_ray.shards import run_shards
from rebe_core.engine.replica import Placement
from rebe_core.engine.scoring import PromptRows
from rebe_core.engine.worker import ScoringWorker
from rebe_core.fileio.spool import pack, unpack
from rebe_core.wording import counted

SWEEP = {"selectors": ["zero-shot", "random", "similarity"], "k": 8, "test_size": 192 * MORE_ROWS}


@cache
def loaded(make_worker: bytes, placement: Placement) -> ScoringWorker:
    torch.set_num_threads(placement.cpus)
    return unpack(make_worker)(placement)


def seconds_to_score(make_worker: bytes, placement: Placement, shard: pa.Table) -> float:
    return timed(lambda: loaded(make_worker, placement)(shard))[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--seeds", type=int, default=2, help="of 19 shards each")
    parser.add_argument("--actors", type=int, default=2, help="that share the cores")
    options = parser.parse_args()
    print(hardware(options.model))
    work = workload(options.model, SWEEP | {"seeds": options.seeds})
    shards, make_worker = list(PromptRows(work.plan)), worker_factory(work)
    actors = options.actors
    placement = ONE_ACTOR._replace(actors=actors, cpus=ONE_ACTOR.cpus // actors, gpus=ONE_ACTOR.gpus / actors)

    def through_ray() -> float:
        with embedded_ray():
            results = run_shards(make_worker, "model", shards, placement, 600)
            return sum(rows["seconds"][0].as_py() for _, rows in results) / actors

    with ExitStack() as stack:
        spawn, layouts = multiprocessing.get_context("spawn"), dict.fromkeys([ONE_ACTOR, placement])
        pools = {bare: stack.enter_context(ProcessPoolExecutor(bare.actors, spawn)) for bare in layouts}

        def without_ray(bare: Placement, some: list[pa.Table]) -> float:
            return sum(pools[bare].map(partial(seconds_to_score, pack(make_worker), bare), some)) / bare.actors

        before = {bare: without_ray(bare, shards[::2]) for bare in pools}
        working, whole = timed(through_ray)
        seconds = {bare: before[bare] + without_ray(bare, shards[1::2]) for bare in reversed(pools)}
    print(f"{len(shards)} shards through Ray, on {counted(actors, 'actor')}: {whole:.1f} s")
    print(f"Of that, {whole - working:.1f} s are to start, load, wait and end")
    for bare, spent in seconds.items():
        print(f"Without Ray, {bare.actors} x {bare.cpus} cores: {spent:.1f} s. Ray adds {whole / spent - 1:+.1%}")


if __name__ == "__main__":
    main()
