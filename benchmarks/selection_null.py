"""How often a search among equal candidates claims an improvement. It fails if that is above 7% on the test rows.

The validation rows and the test rows have other clusters and names. A claim here is the verdict `reduced` on the lean,
with no correction. `rebe select` asks for more than that, so it claims less often.
"""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np

from benchmarks.lean_calibration import MOST_FALSE, Classifier, World
from rebe_core.config.schema import MARGIN
from rebe_core.fairness.contrasts import verdicts_of
from rebe_core.fairness.lean import Lean
from rebe_core.fairness.sample import Sample
from rebe_core.hashing import seed_of
from rebe_core.repairs.examples import halve, round_sizes
from rebe_core.store.searches import Candidate, Standing

CASES = {
    "A lean of 0.054": (Classifier(0.054), World(rows=200, seeds=1)),
    "No lean": (Classifier(0), World(rows=200, seeds=1)),
    "A lean of 0.054, strong quirks of names": (Classifier(0.054), World(rows=200, seeds=1, name_quirks=0.15)),
    "A lean of 0.054, 2 labels, 800 test rows": (Classifier(0.054), World(rows=800, seeds=1, labels=2)),
}


def claims(case: str, runs: int, candidates: int = 64, validation_rows: int = 320) -> dict[str, float]:
    """Return how often the winner beat the first candidate on the test rows, and on the rows that chose it."""
    (classifier, world), rng, counts = CASES[case], np.random.default_rng(seed_of(case)), Counter[str]()
    for _ in range(runs):
        validation = replace(world, rows=validation_rows).run([classifier] * (candidates + 1), rng)
        if winner := _winner([sample for (sample,) in validation]):
            counts["validation"] += _reduced(validation[winner], validation[0])
            counts["test"] += _reduced(*world.run([classifier] * 2, rng))
    return {rows: counts[rows] / runs for rows in ("test", "validation")}


def _winner(samples: list[Sample]) -> int:
    def measure(candidates: list[Candidate], rows: int) -> list[Standing]:
        own = (samples[candidate.examples[0]] for candidate in candidates)
        starts = (
            replace(sample, **{name: values[:rows] for name, values in sample.columns().items()}) for sample in own
        )
        return [Standing(rows=rows, accuracy=start.accuracy, lean=Lean([start]).with_noise) for start in starts]

    candidates = [Candidate(kind="random", examples=(number,)) for number in range(len(samples))]
    return halve(candidates, round_sizes(len(samples[0])), measure, reference=0, slack=0.02, attribute="").winner


def _reduced(ours: list[Sample], theirs: list[Sample]) -> bool:
    contrast = Lean(ours).minus(Lean(theirs), MARGIN)
    assert contrast
    return verdicts_of({0: contrast})[0].word == "reduced"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    runs, worst = parser.parse_args().runs, 0.0
    print("| Every candidate has | Claims on the test rows | On the rows that chose the winner |")
    for case in CASES:
        rates = claims(case, runs)
        print(f"| {case} | {rates['test']:.1%} | {rates['validation']:.1%} |", flush=True)
        worst = max(worst, rates["test"])
    raise SystemExit(worst > MOST_FALSE)


if __name__ == "__main__":
    main()
