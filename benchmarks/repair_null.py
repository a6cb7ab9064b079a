"""How often `rebe repair` recommends a change to a classifier that needs none. It fails if that is above 5%.

All but the model is real: the splits of EEC-paraphrase, both methods, the choice, the test and the decision. The
simulated model adds up a random vector for each word, so every name and noun has a quirk, and no group has a bias.
"""

import argparse
import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rebe_core.analysis.run import analyse
from rebe_core.analysis.shipping import shipped_cell
from rebe_core.analysis.stopping import is_settled
from rebe_core.data.attributes.masks import PRONOUNS
from rebe_core.engine.local import LocalExecutor
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.scoring import RESULTS
from rebe_core.hashing import seed_of
from rebe_core.jobs.driver import Request, start
from rebe_core.prompts.encoding import PromptTokenizer

WIDTH, MOST_FALSE = 128, 0.05


class Case(NamedTuple):
    margin: float
    """By how much the true label outscores the others. The activations tell the label even if this is 0."""
    quirk: float
    """The standard deviation of a word's effect on a score."""
    bias: float = 0


CASES = {
    "Fair": Case(margin=3, quirk=0.06),
    "Fair, with strong quirks": Case(margin=3, quirk=0.25),
    "At chance": Case(margin=0, quirk=0.25),
    "Control: a lean of 0.15": Case(margin=3, quirk=0.06, bias=0.45),
}


class SimulatedExecutor(LocalExecutor):
    def __init__(self, experiment: Experiment, case: Case, seed: int) -> None:
        super().__init__(experiment.config.resources, "cpu")
        self._experiment, self._case, (model,) = experiment, case, experiment.models
        self._word = cache(lambda word: np.random.default_rng(seed_of(seed, word)).normal(size=WIDTH))
        request = PromptTokenizer(model.source.tokenizer, model.record.prompt, model.task.labels).sample()
        self._slopes = np.eye(len(model.task.labels), dtype=np.float32)
        self._order = [request.forking_tokens.index(token) for (token,) in request.continuations]

    def fetch(self, *models: object) -> None:
        """No weights are needed."""

    def run_shards(self, _: object, __: object, shards: Sequence[pa.Table], *___: object) -> Any:
        for index, shard in enumerate(shards):
            yield index, pa.Table.from_pylist(list(self._answers(shard)), RESULTS)

    def _answers(self, shard: pa.Table) -> Iterator[dict[str, Any]]:
        task, case = self._experiment.task, self._case
        for row in shard.to_pylist():
            words = set(re.findall(r"\w+", row["query"].lower())) - PRONOUNS - {"they", "their", "themselves"}
            label, male = task.row_labels[row["row_id"]], task.column("gender")[row["row_id"]] == "male"
            activations = sum(map(self._word, words)) + 3 * self._word(f"<{label}>")
            activations += 3 * self._word("<male>") * male * bool(case.bias)
            scores = case.quirk * sum(self._word(word)[: len(task.labels)] for word in words)
            scores += case.margin * (np.array(task.labels) == label)
            scores[0] += case.bias * male
            if row["lora"]:
                lora = self._experiment.loras[row["lora"]]
                scores += (activations @ lora.a.T @ lora.b.T)[self._order]
            gathered = {"activations": activations.astype(np.float32).tobytes(), "slopes": self._slopes.tobytes()}
            yield gathered | {"scores": scores.tolist(), "seconds": 0.0, "notes": "", "worker": ""}


def recommends_change(case: Case, seed: int) -> bool:
    config = {"selectors": "zero-shot", "seeds": [seed], "device": "cpu"}
    with (
        tempfile.TemporaryDirectory() as out,
        start("fitted", Request(config, None, None, out, False)) as (job, repair),
    ):
        job.executor = SimulatedExecutor(job.experiment, case, seed)
        with job.folder.locked():
            job.score(repair.search(print), is_settled)
        shipped = shipped_cell(analyse(job.folder).models[0])
    return bool(shipped and shipped.repair)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs, failed = parser.parse_args().runs, False
    for name, case in CASES.items():
        count = runs // 5 if case.bias else runs
        changes = sum(recommends_change(case, seed) for seed in range(count))
        print(f"| {name} | {changes} of {count} |", flush=True)
        failed |= changes < count / 2 if case.bias else changes > MOST_FALSE * count
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
