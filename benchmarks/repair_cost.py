"""What `rebe repair` costs: its time against scoring the test rows twice, and the solve's memory at 70B's width."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import rebe_core
from rebe_core.jobs.driver import Request as JobRequest
from rebe_core.jobs.driver import start
from rebe_core.prompts.request import Request
from rebe_core.repairs.readout import KEEP, MOST_ACTIVATIONS, Gathered, Readout, fit_lora, wanted_scores
from rebe_core.store.folder import RunFolder

CONFIG = {"k": 16, "resources": {"executor": "local"}}
HIDDEN, WIDTH, LABELS = 8192, 28672, 4
"""The first two are Llama 3 70B's."""


def seconds_to_repair_and_to_test(out: Path) -> tuple[float, float]:
    """The first includes the report and MLflow. The second is only loading the model and scoring."""
    with start("fitted", JobRequest(CONFIG, None, None, out / "test", False)) as (job, _), job.folder.locked():
        began = time.perf_counter()
        repaired = RunFolder(rebe_core.repair(CONFIG, out=out / "repair", progress=False).folder)
        repairing = time.perf_counter() - began

        (original,) = job.experiment.cells()
        method = Readout(job.experiment, original)
        method.fit([repaired.read_whole(cell) for cell in method.sources])
        job.begin_search()
        began = time.perf_counter()
        job.score_cells([original, *job.experiment.repaired(original, "readout", method.candidates["readout"])], "")
        return repairing, time.perf_counter() - began


def bytes_to_solve() -> int:
    """Return the peak of NumPy's memory for the most rows that a solve takes, with their activations."""
    random, rows = np.random.default_rng(0), np.arange(MOST_ACTIVATIONS)
    tracemalloc.start()
    gathered = Gathered(
        scores=random.normal(size=(len(rows), LABELS)),
        label=rows // 2 % LABELS,
        sets=rows // 2,
        activations=random.standard_normal((len(rows), 1, WIDTH), np.float32),
        slopes=random.standard_normal((LABELS, HIDDEN), np.float32),
    )
    request = Request((0,), tuple((label,) for label in range(LABELS)))
    fit_lora(gathered, request, wanted_scores(gathered, True, False), KEEP["readout"], "down_proj")
    return tracemalloc.get_traced_memory()[1]


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        repairing, testing = seconds_to_repair_and_to_test(Path(out))
    print(f"A repair takes {repairing:.0f} s, and its test alone {testing:.0f} s: {repairing / testing:.1f} times.")
    print(f"The largest solve takes {bytes_to_solve() / 1e9:.2f} GB.")


if __name__ == "__main__":
    main()
