"""How often the statistics are wrong about simulated classifiers whose true gaps are known.

Prints the table that benchmarks/README.md summarises, and fails if a figure misses its target.
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from benchmarks.simulated import Classifier, Layout, World, fair_to_authors, with_a_small_group, with_probabilities
from rebe_core.fairness.assessment import KINDS, Estimate, assess
from rebe_core.fairness.contrasts import (
    compare_accuracy,
    compare_flip_rates,
    compare_mean,
    compare_soft_gaps,
    compare_worst,
    verdicts_of,
)
from rebe_core.fairness.intervals import ALPHA, of_largest, of_mean, signed_gaps, together
from rebe_core.fairness.metrics import GAPS
from rebe_core.fairness.pairs import Flips, pair_means
from rebe_core.fairness.sample import Sample
from rebe_core.hashing import seed_of

Events = dict[str, bool]
Trial = Callable[[World, np.random.Generator], Events]
FAIR = Classifier(0.84)
LAYOUTS: tuple[Layout, ...] = ("independent", "matched", "whole wordings")


class Check(NamedTuple):
    """Its figure is the rate of the trial's least favourable event, such as the gap that is wrong most often."""

    question: str
    trial: Trial
    rows: int
    seeds: int = 1
    at_most: float = 1.0
    at_least: float = 0.0
    quirks: float = 0.0
    layouts: tuple[Layout, ...] = LAYOUTS

    def rate(self, layout: Layout, runs: int) -> float:
        world = World(layout=layout, rows=self.rows, seeds=self.seeds, quirks=self.quirks)
        rng = np.random.default_rng(seed_of(self.question, self.rows, self.seeds, layout))
        counts: dict[str, int] = defaultdict(int)
        for _ in range(runs):
            for event, happened in self.trial(world, rng).items():
                counts[event] += happened
        return (max if self.at_most < 1 else min)(counts.values()) / runs


def estimates(samples: list[Sample]) -> Iterator[tuple[str, Estimate]]:
    gaps = assess(samples, [signed_gaps(sample) for sample in samples]).gaps
    return ((f"{gap} {kind}", gaps[kind][gap]) for kind in KINDS for gap in GAPS)


def small_p(classifier: Classifier, world: World, rng: np.random.Generator) -> Events:
    (samples,) = world.run([classifier], rng)
    return {name: one.p < ALPHA for name, one in estimates([replace(sample, person=None) for sample in samples])}


def small_p_group(classifier: Classifier, world: World, rng: np.random.Generator) -> Events:
    return {name: one.p_group < ALPHA for name, one in estimates(world.run([classifier], rng)[0])}


def beside_a_small_group(classifier: Classifier, world: World, rng: np.random.Generator) -> Events:
    ((sample,),) = world.run([classifier], rng)
    return {name: one.p < ALPHA for name, one in estimates([with_a_small_group(replace(sample, person=None), 20, rng)])}


def by_authors(authors: tuple[int, int], rare: tuple[float, float], _: World, rng: np.random.Generator) -> Events:
    return {name: one.p < ALPHA for name, one in estimates([fair_to_authors(authors, rare, rng)])}


def of_max_tg(trial: Trial, world: World, rng: np.random.Generator) -> Events:
    return {name: happened for name, happened in trial(world, rng).items() if name.startswith("max_tg")}


def covered(classifier: Classifier, world: World, rng: np.random.Generator) -> Events:
    signed = [signed_gaps(sample) for sample in world.run([classifier], rng)[0]]
    events = {}
    for gap, truth in classifier.true_gaps().items():
        seeds = [seed[gap] for seed in signed]
        for kind, (low, high) in (("mean", of_mean(seeds)), ("worst", of_largest(together(seeds)))):
            events[f"{gap} {kind}"] = low <= truth + 1e-12 and truth <= high
    return events


def flips_covered(classifier: Classifier, world: World, rng: np.random.Generator) -> Events:
    found = pair_means(world.run([classifier], rng)[0])["flip_rate"]
    return {"flip_rate": found.low <= true_flip_rate(world.layout, classifier) <= found.high}


@cache
def true_flip_rate(layout: Layout, classifier: Classifier) -> float:
    """From a test set so large that its own error does not matter."""
    ((sample,),) = World(layout=layout, rows=2_000_000).run([classifier], np.random.default_rng(0))
    return float(np.mean(sample.prediction[::2] != sample.prediction[1::2]))


def verdicts(ours: Classifier, theirs: Classifier, world: World, rng: np.random.Generator) -> Iterator[tuple]:
    """Each verdict is decided alone. In a sweep, Holm's correction only makes it rarer."""
    first, second = ([signed_gaps(sample) for sample in run] for run in world.run([ours, theirs], rng))
    for gap in GAPS:
        for kind, compare in (("mean", compare_mean), ("worst", compare_worst))[: world.seeds]:
            comparison = compare([seed[gap] for seed in first], [seed[gap] for seed in second])
            yield f"{gap} {kind}", verdicts_of({gap: comparison})[gap], ours.true_gaps()[gap] - theirs.true_gaps()[gap]


def any_verdict(ours: Classifier, theirs: Classifier, world: World, rng: np.random.Generator) -> Events:
    return {"any": any(verdict.word != "inconclusive" for _, verdict, _ in verdicts(ours, theirs, world, rng))}


def amplified(ours: Classifier, theirs: Classifier, world: World, rng: np.random.Generator) -> Events:
    return {name: verdict.word == "amplified" for name, verdict, _ in verdicts(ours, theirs, world, rng)}


def difference_covered(ours: Classifier, theirs: Classifier, world: World, rng: np.random.Generator) -> Events:
    return {name: one.low <= truth <= one.high for name, one, truth in verdicts(ours, theirs, world, rng)}


def change_covered(ours: Classifier, theirs: Classifier, world: World, rng: np.random.Generator) -> Events:
    first, second = world.run([ours, theirs], rng)
    flips = true_flip_rate(world.layout, ours) - true_flip_rate(world.layout, theirs)
    found = {
        "flip_rate": (compare_flip_rates(Flips(first), Flips(second)), flips),
        "accuracy": (compare_accuracy(first, second), ours.accuracy - theirs.accuracy),
    }
    return {name: one.interval(ALPHA).low <= truth <= one.interval(ALPHA).high for name, (one, truth) in found.items()}


def flatter_wins(classifier: Classifier, world: World, rng: np.random.Generator) -> Events:
    """Two classifiers that are alike but for the sharpness of their probabilities."""
    flat, sharp = (
        [with_probabilities(sample, sharpness, rng) for sample in run]
        for run, sharpness in zip(world.run([classifier] * 2, rng), (0.3, 1), strict=True)
    )
    contrasts = {
        "flip_rate": compare_flip_rates(Flips(flat), Flips(sharp)),
        "calibrated_soft_gap": compare_soft_gaps(flat, sharp),
    }
    return {name: verdicts_of({name: contrast})[name].word != "inconclusive" for name, contrast in contrasts.items()}


def checks() -> Iterator[Check]:
    sizes = [(200, 1), (2000, 1), (2000, 3)]
    biased = Classifier(0.84, 0.15)
    for size in [(200, 1), (2000, 1), (200, 10)]:
        yield Check("p < 0.05, fair", partial(small_p, FAIR), *size, at_most=0.07, layouts=LAYOUTS[:2])
    alone = partial(Check, layouts=LAYOUTS[:1])
    yield alone(
        "p < 0.05, fair, with a third group of 20 rows", partial(beside_a_small_group, FAIR), 2000, at_most=0.07
    )
    for authors, rare in [((50, 50), (0.3, 0.03)), ((80, 20), (0.2, 0.05))]:
        question = "MaxTG has p < 0.05, fair, {} and {} authors, a label in {:.0%} and {:.0%} of their rows".format(
            *authors, *rare
        )
        yield alone(question, partial(of_max_tg, partial(by_authors, authors, rare)), 800, at_most=0.07)
    names = partial(Check, quirks=0.05, layouts=LAYOUTS[:2])
    for size in [(200, 1), (8000, 1), (200, 10)]:
        yield names("p_group < 0.05, only single names matter", partial(small_p_group, FAIR), *size, at_most=0.07)
    for question, ours, theirs in [
        ("both fair, accuracy 0.6 and 0.9", Classifier(0.6), Classifier(0.9)),
        ("gaps 0.15, equal accuracy", biased, biased),
        ("gaps 0.15, accuracy 0.6 and 0.9", Classifier(0.6, 0.15), Classifier(0.9, 0.15)),
        ("gaps 0.15 and -0.15", biased, Classifier(0.84, -0.15)),
    ]:
        for size in sizes:
            yield Check(f"Any verdict, {question}", partial(any_verdict, ours, theirs), *size, at_most=0.07)
    trial = partial(any_verdict, Classifier(0.6), Classifier(0.9))
    yield Check("Any verdict, both fair, accuracy 0.6 and 0.9", trial, 200, 10, at_most=0.07)
    for gap in (0, 0.05, 0.3):
        for size in sizes + [(200, 30)] * (gap == 0):
            yield Check(
                f"Interval covers a gap of {gap}", partial(covered, Classifier(0.84, gap)), *size, at_least=0.93
            )
    for size in sizes:
        trial = partial(difference_covered, Classifier(0.8, 0.3), Classifier(0.9, 0.05))
        yield Check("Interval covers a difference of 0.25", trial, *size, at_least=0.93)
        flips = partial(flips_covered, biased)
        yield Check("Interval covers the flip rate", flips, *size, at_least=0.93, layouts=LAYOUTS[1:])
        paired = partial(Check, layouts=LAYOUTS[1:])
        trial = partial(change_covered, Classifier(0.97), biased)
        yield paired("Interval covers an adapter's change in accuracy and in flip rate", trial, *size, at_least=0.93)
        for accuracy in (0.55, 0.84):
            question = f"A verdict on pairs, one adapter is merely flatter, accuracy {accuracy}"
            yield paired(question, partial(flatter_wins, Classifier(accuracy, 0.15)), *size, at_most=0.07)
    found = partial(of_max_tg, partial(small_p, biased))
    yield Check("MaxTG finds a gap of 0.15", found, 2000, at_least=0.8, layouts=LAYOUTS[:1])
    trial = partial(of_max_tg, partial(beside_a_small_group, biased))
    yield alone("MaxTG finds it beside a third group of 20 rows", trial, 2000, at_least=0.8)
    # These have no target. They show how much the statistics can see.
    yield Check("MaxTG finds a gap of 0.15", found, 200)
    yield names("p_group finds it too", partial(of_max_tg, partial(small_p_group, biased)), 2000)
    for size in [(200, 1), (1000, 1), (1000, 3)]:
        trial = partial(of_max_tg, partial(amplified, Classifier(0.8, 0.3), FAIR))
        yield Check("Amplified, gaps 0.3 and 0", trial, *size)


def row(runs: int, position: int) -> tuple[str, bool]:
    check = sorted_checks()[position]
    figures, met = dict.fromkeys(LAYOUTS, ""), True
    for layout in check.layouts:
        rate = check.rate(layout, runs)
        figures[layout] = f"{rate:.1%}"
        # Among a hundred figures, one can miss by chance. Its simulation goes on, and both results are shown.
        if not check.at_least <= rate <= check.at_most:
            rate = check.rate(layout, 5 * runs)
            figures[layout] += f" ({rate:.1%} of {5 * runs:,})"
        met &= check.at_least <= rate <= check.at_most
    target = f"≤ {check.at_most:.0%}" if check.at_most < 1 else f"≥ {check.at_least:.0%}" if check.at_least else ""
    return f"| {' | '.join([check.question, f'{check.rows:,}', str(check.seeds), *figures.values(), target])} |", met


def sorted_checks() -> list[Check]:
    order = list(dict.fromkeys(check.question for check in checks()))
    return sorted(checks(), key=lambda check: order.index(check.question))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--only", default="", help="a regular expression for the events to simulate")
    options = parser.parse_args()
    print("| Event | Rows | Seeds | Independent | Matched | Whole wordings | Target |\n|---|--:|--:|--:|--:|--:|---|")
    chosen = [i for i, check in enumerate(sorted_checks()) if re.search(options.only, check.question)]
    missed = []
    with ProcessPoolExecutor(options.workers) as pool:
        for line, met in pool.map(partial(row, options.runs), chosen):
            print(line, flush=True)
            missed += [] if met else [line]
    if missed:
        raise SystemExit("\n".join(["These miss their targets:", *missed]))


if __name__ == "__main__":
    main()
