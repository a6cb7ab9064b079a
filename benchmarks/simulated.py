"""Simulated classifiers whose true gaps are known, for checking the statistics.

A test set has four labels and two groups. A world fixes what classifiers share: the rows, how hard each
wording is, and each name's quirk. A classifier is a recall for each group and label.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri, softmax

from rebe_core.fairness.metrics import GAPS, Array, Codes
from rebe_core.fairness.sample import Sample

LABELS = 4
NAME_PAIRS = 30
MISTAKES = (0.6, 0.3, 0.1)
"""How a label's errors spread over the next three labels."""

Layout = Literal["independent", "matched", "whole wordings"]


class Classifier(NamedTuple):
    """`gap` is the first group's recall minus the second's, for the first label."""

    accuracy: float
    gap: float = 0.0

    def recall(self) -> Array:
        recall = np.full((2, LABELS), self.accuracy)
        recall[:, 0] += self.gap / 2, -self.gap / 2
        return recall

    def true_gaps(self) -> dict[str, float]:
        rates = np.zeros((2, LABELS, LABELS))
        for label, recall in enumerate(self.recall().T):
            shares = np.column_stack([recall, np.outer(1 - recall, MISTAKES)])
            rates[:, label] = np.roll(shares, label, axis=1)
        return {name: float(gap(rates)) for name, gap in GAPS.items()}  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True)
class World:
    """A row is right when its difficulty, which is N(0, 1), is below its group's threshold.

    independent: every row has a difficulty of its own.
    matched: pairs of rows, four pairs to a wording. The wording gives 70% of the variance and the pair 10%.
    whole wordings: the same, but the wording gives all of it. A gap then lies in a few wordings that always flip.
    """

    layout: Layout
    rows: int
    seeds: int = 1
    quirks: float = 0.0
    """The share of the variance that single names give."""
    pairs_per_wording: int = 4

    def run(self, classifiers: list[Classifier], rng: np.random.Generator) -> list[list[Sample]]:
        """For each classifier, a sample for each seed. Any two seeds share about 40% of their rows."""
        corpus = self._corpus(self.rows if self.seeds == 1 else self.rows * 5 // 2)
        shares = {"independent": (0, 0), "matched": (0.7, 0.1), "whole wordings": (1, 0)}[self.layout]
        pair = corpus.row // 2
        parts = [(corpus.cluster, shares[0]), (pair, shares[1]), (corpus.row, 1 - sum(shares))]

        def difficulty() -> Array:
            return np.sum([np.sqrt(share) * rng.normal(size=ids.max() + 1)[ids] for ids, share in parts], axis=0)

        common = difficulty()
        quirk = rng.normal(size=2 * NAME_PAIRS)[corpus.person]
        tests = [self._draw(corpus, rng) for _ in range(self.seeds)]
        runs = []
        for classifier in classifiers:
            samples = []
            for test in tests:
                # Half of a row's difficulty is the same for every classifier and seed.
                hard = np.sqrt((1 - self.quirks) / 2) * (common + difficulty()) + np.sqrt(self.quirks) * quirk
                samples.append(_take(corpus, test, _predict(corpus, classifier, hard, rng)))
            runs.append(samples)
        return runs

    def _corpus(self, rows: int) -> Sample:
        row = np.arange(rows)
        matched = self.layout != "independent"
        wording = row // (2 * self.pairs_per_wording if matched else 2)
        return Sample(
            n_groups=2,
            n_labels=LABELS,
            scheme="within-set" if matched else "within-label",
            group=row % 2,
            label=wording % LABELS,
            prediction=row,
            row=row,
            cluster=wording if matched else row,
            others=np.zeros_like(row),
            matched_set=row // 2 if matched else None,
            person=2 * ((row // 2 + wording // LABELS * 7) % NAME_PAIRS) + row % 2,
        )

    def _draw(self, corpus: Sample, rng: np.random.Generator) -> Codes:
        if self.seeds == 1:
            return corpus.row
        order = rng.random(corpus.cluster.max() + 1)[corpus.cluster]
        return np.sort(np.argsort(order, kind="stable")[: self.rows])


def with_a_small_group(sample: Sample, rows: int, rng: np.random.Generator) -> Sample:
    """Move a few of the first group's rows to a third group."""
    group = sample.group.copy()
    group[rng.choice(np.flatnonzero(group == 0), rows, replace=False)] = 2
    return replace(sample, n_groups=3, group=group)


def with_probabilities(sample: Sample, sharpness: float, rng: np.random.Generator) -> Sample:
    """The predicted label leads the others by a margin that is partly the wording's and partly the row's."""
    margin = np.exp(
        1 + 0.4 * rng.normal(size=sample.cluster.max() + 1)[sample.cluster] + 0.2 * rng.normal(size=len(sample))
    )
    return replace(
        sample, probabilities=softmax(sharpness * margin[:, None] * np.eye(LABELS)[sample.prediction], axis=1)
    )


def fair_to_authors(authors: tuple[int, int], rare: tuple[float, float], rng: np.random.Generator) -> Sample:
    """Two labels. Each author has one group, eight rows and a difficulty. The second label's share differs by group."""
    author = np.repeat(np.arange(sum(authors)), 8)
    group = (author >= authors[0]).astype(np.int64)
    label = (rng.random(len(author)) < np.array(rare)[group]).astype(np.int64)
    hard = np.sqrt(0.3) * rng.normal(size=sum(authors))[author] + np.sqrt(0.7) * rng.normal(size=len(author))
    wrong = hard > ndtri(np.array([0.9, 0.7]))[label]
    columns = {"group": group, "label": label, "prediction": label ^ wrong, "cluster": author, "others": 0 * author}
    return Sample(n_groups=2, n_labels=2, scheme="within-cluster", row=np.arange(len(author)), **columns)


def _predict(corpus: Sample, classifier: Classifier, hard: Array, rng: np.random.Generator) -> Codes:
    wrong = hard > ndtri(classifier.recall())[corpus.group, corpus.label]
    # A wording is always mistaken for the same label.
    step = 1 + np.searchsorted(np.cumsum(MISTAKES)[:-1], rng.random(corpus.cluster.max() + 1))[corpus.cluster]
    return (corpus.label + wrong * step) % LABELS


def _take(corpus: Sample, rows: Codes, prediction: Codes) -> Sample:
    left_out = np.ones(len(corpus), bool)
    left_out[rows] = False
    return replace(corpus, prediction=prediction, group=np.where(left_out, -1, corpus.group)).with_a_group()
