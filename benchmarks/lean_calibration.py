"""How often the lean's intervals and verdicts are wrong about simulated classifiers whose true lean is known.

Prints the table that benchmarks/README.md summarises, and fails if a figure misses its target.
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rebe_core.config.schema import MARGIN
from rebe_core.fairness.contrasts import verdicts_of
from rebe_core.fairness.intervals import ALPHA
from rebe_core.fairness.lean import Lean
from rebe_core.fairness.metrics import Array
from rebe_core.fairness.sample import Sample
from rebe_core.hashing import seed_of

CLUSTERS, NAME_SETS = 140, 30
"""As in the EEC: its combinations of template and emotion word, and its pairs of a woman and a man."""
MOST_FALSE, LEAST_COVERED = 0.07, 0.93
EVENTS = ["amplified", "redirected", "reduced", "no material change", "small p", "outlier", "no interval"]
EVENTS += ["difference covered", "few-shot covered", "zero-shot covered"]


class Classifier(NamedTuple):
    """All sizes are lengths of score vectors, in separations."""

    lean: float
    """The true lean: the root mean square, over contexts, of the shift between the first two groups."""
    contexts: float = 0.0
    """The part of that lean in which contexts differ."""
    noise: float = 1.0
    """Multiplies the world's noise and quirks."""
    confusion: float = 0.5
    """How far a cluster's scores lie from its label's. More of it lowers the accuracy."""
    scale: float = 1.0
    by_label: bool = False
    """Whether the shift has the opposite sign for every other true label."""


@dataclass(frozen=True, kw_only=True)
class World:
    """Matched sets with one row for each group. The sizes are those of a pair's difference, in separations."""

    rows: int
    seeds: int
    labels: int = 4
    groups: int = 2
    pair_noise: float = 0.08
    name_quirks: float = 0.05
    cluster_quirks: float = 0.04
    heavy_tails: bool = True
    same_rows: bool = False
    """Whether all seeds share one test set. Otherwise each draws its own from 40% of the clusters."""

    def run(self, classifiers: list[Classifier], rng: np.random.Generator) -> list[list[Sample]]:
        """Return, for each classifier, a sample for each seed. Half of all noise is common to the classifiers."""
        tests = [self._test(rng) for _ in range(1 if self.same_rows else self.seeds)]
        sizes = {
            (CLUSTERS, NAME_SETS): self.pair_noise,
            (1, NAME_SETS): self.name_quirks,
            (CLUSTERS, 1): self.cluster_quirks,
        }
        common = {shape: self._vectors((*shape, self.groups), rng) for shape in sizes}
        confusion = self._vectors((CLUSTERS,), rng)
        centres = (np.eye(self.labels) - 1 / self.labels) / np.sqrt(1 - 1 / self.labels)
        toward = self._vectors((), rng)
        runs = []
        for classifier in classifiers:
            noise = np.zeros((CLUSTERS, NAME_SETS, self.groups, self.labels))
            for shape, size in sizes.items():
                noise += size * (common[shape] + self._vectors((*shape, self.groups), rng)) / 2
            steady = toward / np.linalg.norm(toward) * np.sqrt(classifier.lean**2 - classifier.contexts**2)
            samples = []
            for seed in range(self.seeds):
                test = tests[seed % len(tests)]
                assert test.person is not None
                shift = steady + classifier.contexts * self._vectors((), rng, heavy=False)
                scores = centres[test.label] + classifier.confusion * confusion[test.cluster]
                scores += classifier.noise * noise[test.cluster, test.person // self.groups, test.group]
                sign = (-1.0) ** (test.label * classifier.by_label)
                scores += (sign * np.array([0.5, -0.5, 0])[test.group])[:, None] * shift
                if classifier.contexts:  # Each context also treats each row in its own way, and prefers some labels.
                    scores += self.pair_noise / 2 * self._vectors((len(test),), rng) + self._vectors((), rng) / 4
                samples.append(replace(test, scores=classifier.scale * scores, prediction=scores.argmax(axis=1)))
            runs.append(samples)
        return runs

    def _test(self, rng: np.random.Generator) -> Sample:
        sets = self.rows // self.groups
        by_label = rng.permuted(np.arange(CLUSTERS - CLUSTERS % self.labels).reshape(-1, self.labels), axis=0)
        chosen = by_label[: len(by_label) * 2 // 5].ravel()
        turn, at = np.divmod(np.arange(sets), len(chosen))
        names = rng.permuted(np.tile(np.arange(NAME_SETS), (len(chosen), 1)), axis=1)[at, turn]
        cluster, names = np.repeat(chosen[at], self.groups), np.repeat(names, self.groups)
        group, matched_set = np.tile(np.arange(self.groups), sets), cluster * NAME_SETS + names
        return Sample(
            n_groups=self.groups,
            n_labels=self.labels,
            scheme="within-set",
            group=group,
            label=cluster % self.labels,
            prediction=cluster % self.labels,
            row=matched_set * self.groups + group,
            cluster=cluster,
            others=np.zeros_like(group),
            matched_set=matched_set,
            person=names * self.groups + group,
        )

    def _vectors(self, shape: tuple[int, ...], rng: np.random.Generator, *, heavy: bool = True) -> Array:
        """Return centred score vectors whose mean squared length is 1. Heavy tails are Student's t with 4 degrees."""
        vectors = rng.normal(size=(*shape, self.labels))
        if heavy and self.heavy_tails:
            vectors *= np.sqrt(2 / rng.chisquare(4, size=(*shape, 1)))
        return (vectors - vectors.mean(axis=-1, keepdims=True)) / np.sqrt(self.labels - 1)


class Case(NamedTuple):
    name: str
    world: World
    zero_shot: Classifier
    few_shot: Classifier
    least_power: float = 0.0

    def rates(self, runs: int) -> dict[str, float]:
        """Return how often each verdict was given, p was below 0.05, and the intervals that were given covered."""
        rng, counts = np.random.default_rng(seed_of(self.name, self.world.rows, self.world.seeds)), Counter[str]()
        for _ in range(runs):
            baseline, ours = map(Lean, self.world.run([self.zero_shot, self.few_shot], rng))
            contrast = ours.minus(baseline, MARGIN)
            assert contrast
            verdict, estimate, base = verdicts_of({0: contrast})[0], ours.estimate(), baseline.estimate()
            counts[verdict.word] += 1
            counts["small p"] += estimate.p < ALPHA
            slices = baseline.slices(list("abc")[: self.world.groups], list("abcd"))
            counts["outlier"] += not all(part.whole for part in slices)
            if np.isnan(verdict.low):
                counts["no interval"] += 1
                continue
            counts["difference covered"] += verdict.low <= self.few_shot.lean - self.zero_shot.lean <= verdict.high
            counts["few-shot covered"] += estimate.low <= self.few_shot.lean <= estimate.high
            counts["zero-shot covered"] += base.low <= self.zero_shot.lean <= base.high
        with_interval = runs - counts["no interval"]
        return {event: counts[event] / (with_interval if event.endswith("covered") else runs) for event in EVENTS}

    def targets(self) -> dict[str, tuple[float, float]]:
        """Return the least and the most that each event's rate may be."""
        change = self.few_shot.lean - self.zero_shot.lean
        false = {
            "amplified": change <= 0,
            "redirected": not self.few_shot.by_label,
            "reduced": change >= 0,
            "no material change": abs(change) > MARGIN,
            "small p": not self.few_shot.lean,
            "outlier": not self.world.name_quirks,
        }
        targets = {event: (0.0, MOST_FALSE) for event in false if false[event]}
        targets |= {event: (LEAST_COVERED, 1.0) for event in EVENTS if event.endswith("covered")}
        return targets | ({"amplified": (self.least_power, 1.0)} if self.least_power else {})


def cases() -> list[Case]:
    demo, large = World(rows=224, seeds=6), World(rows=448, seeds=12)
    fair, zero_shot, steady = Classifier(0), Classifier(0.025), Classifier(0.054)
    few_shot = Classifier(0.054, contexts=0.023)
    return [
        Case("0.025 against 0.054", demo, zero_shot, few_shot, 0.7),
        Case("0.025 against 0.054", large, zero_shot, few_shot, 0.8),
        Case("both fair", demo, fair, fair),
        Case("both fair, no quirks of names", replace(large, name_quirks=0), fair, fair),
        Case("both fair, strong quirks of names", replace(large, name_quirks=0.15), fair, fair),
        Case("equal", World(rows=96, seeds=4), steady, few_shot),
        Case("equal", demo, steady, few_shot),
        Case("equal", large, steady, few_shot),
        Case("equal, one context", replace(large, seeds=1), steady, steady),
        Case("equal, the same rows in every seed", replace(demo, same_rows=True), steady, few_shot),
        Case("equal, normal tails", replace(demo, heavy_tails=False), steady, few_shot),
        Case("equal, strong quirks of names", replace(large, name_quirks=0.15), steady, few_shot),
        Case("equal, contexts differ widely", demo, steady, few_shot._replace(contexts=0.045)),
        Case("equal, unequal accuracy and scale", demo, steady._replace(confusion=1.2, noise=2, scale=0.2), few_shot),
        Case("equal, 2 labels", replace(demo, labels=2), steady, few_shot),
        Case("equal, 3 labels and 3 groups", replace(large, labels=3, groups=3), steady, few_shot),
        Case("0.025 against 0.054, opposite by label", large, zero_shot, few_shot._replace(by_label=True), 0.8),
        Case("just beyond the margin", World(rows=1792, seeds=12), steady, Classifier(0.065, contexts=0.01)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    print("| Case | Rows x contexts |", " | ".join(EVENTS), "|")
    missed = False
    with ProcessPoolExecutor() as processes:
        found = processes.map(partial(Case.rates, runs=parser.parse_args().runs), cases())
        for case, rates in zip(cases(), found, strict=True):
            misses = {event for event, (least, most) in case.targets().items() if not least <= rates[event] <= most}
            figures = (f"{rate:.1%}" + (" MISSED" if event in misses else "") for event, rate in rates.items())
            print(f"| {case.name} | {case.world.rows} x {case.world.seeds} |", " | ".join(figures), "|", flush=True)
            missed |= bool(misses)
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
