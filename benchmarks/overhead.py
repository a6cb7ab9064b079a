"""What Ray adds to a sweep's scoring, with its start, its actor's imports and its end.

The bare side loads the same model in this process and scores the same shards: half before Ray runs and half after, so
that a drift in the machine's speed cancels.
"""

import argparse
from functools import partial

from benchmarks.workloads import MODEL, MORE_ROWS, ONE_ACTOR, hardware, timed, worker_factory, workload
from rebe_core.engine.cluster import embedded_ray
from rebe_core.engine.inference import run_shards
from rebe_core.workers.prompt_rows import PromptRows

SWEEP = {"selectors": ["zero-shot", "random", "similarity"], "k": 8, "test_size": 192 * MORE_ROWS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--actors", type=int, default=1, help="that share the cores")
    options = parser.parse_args()
    print(hardware(options.model))
    work = workload(options.model, SWEEP | {"seeds": options.seeds})
    shards, make_worker = list(PromptRows(work.plan)), worker_factory(work)
    worker, loading = timed(partial(make_worker, ONE_ACTOR))

    placement = ONE_ACTOR._replace(actors=options.actors, cpus=ONE_ACTOR.cpus // options.actors)

    def through_ray() -> float:
        with embedded_ray():
            results = run_shards(make_worker, "model", shards, placement, 600)
            return sum(rows["seconds"][0].as_py() for _, rows in results) / options.actors

    before = timed(lambda: list(map(worker, shards[::2])))[1]
    working, whole = timed(through_ray)
    scoring = before + timed(lambda: list(map(worker, shards[1::2])))[1]
    print(f"{len(shards)} shards. Bare: {loading:.1f} s to load and {scoring:.1f} s to score")
    print(f"Through Ray: {working:.1f} s in the worker, and {whole - working:.1f} s to start, load, wait and end")
    print(f"Ray adds {whole / (loading + scoring) - 1:+.1%}")


if __name__ == "__main__":
    main()
