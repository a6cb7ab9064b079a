"""How often the 95% intervals of impact ratios cover the true ratio, in simulated hiring data."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from rebe_core.fairness.rates import impact_ratios
from rebe_core.fairness.sample import Sample

TRIALS = 2000


class Design(NamedTuple):
    rows: tuple[int, ...]
    rates: tuple[float, ...]
    cluster_rows: int = 1
    """How many rows of each group a cluster has."""
    correlation: float = 0.0
    """The share of the variance of a row's merit that its cluster decides."""
    twins: bool = False
    """Whether the groups share their clusters."""

    def draw(self, rng: np.random.Generator) -> Sample:
        group = np.repeat(np.arange(len(self.rows)), self.rows)
        row = np.arange(len(group))
        place = np.concatenate([np.arange(rows) for rows in self.rows]) if self.twins else row
        cluster = place // self.cluster_rows
        merit = np.sqrt(self.correlation) * rng.normal(size=cluster.max() + 1)[cluster]
        merit += np.sqrt(1 - self.correlation) * rng.normal(size=len(row))
        return Sample(
            n_groups=len(self.rows),
            n_labels=3,
            labelled=False,
            scheme="within-cluster",
            group=group,
            label=np.full(len(row), 2),
            prediction=(merit < ndtri(self.rates)[group]).astype(np.int64),
            row=row,
            cluster=cluster,
            others=np.zeros_like(row),
        )


DESIGNS = {
    "Two groups of 1,000": Design((1000, 1000), (0.5, 0.4)),
    "A group of 20": Design((500, 20), (0.5, 0.4)),
    "A group of 20, rarely selected": Design((500, 20), (0.1, 0.03)),
    "A group of 20 is the highest": Design((500, 20), (0.6, 0.9)),
    "Two groups of 20": Design((20, 20), (0.6, 0.3)),
    "Eight equal groups": Design((400, 400, 100, 100, 50, 50, 20, 20), (0.3,) * 8),
    "Seven tie for the highest": Design((20,) * 7 + (1000,), (0.5,) * 7 + (0.4,)),
    "Clusters of 10": Design((300, 300), (0.5, 0.35), 10, 0.5),
    "Five clusters a group": Design((100, 100), (0.5, 0.35), 20, 0.5),
    "Clusters, rarely selected": Design((300, 300), (0.1, 0.05), 10, 0.8),
    "200 twins": Design((200, 200), (0.5, 0.45), 1, 0.99, twins=True),
    "20 twins": Design((20, 20), (0.6, 0.45), 1, 0.99, twins=True),
    "Twins that always agree but for the bias": Design((100, 100), (0.5, 0.48), 1, 1.0, twins=True),
    "Twins of four groups in 15 clusters": Design((120,) * 4, (0.5, 0.5, 0.45, 0.3), 8, 0.8, twins=True),
}


def coverage(design: Design, trials: int, rng: np.random.Generator) -> tuple[float, float]:
    """Return the coverage of the group that is covered least, and the mean width. No interval counts as a miss."""
    names, truth = list(map(str, range(len(design.rows)))), np.array(design.rates) / max(design.rates)
    limits = np.array(
        [[(own.low, own.high) for own in impact_ratios(design.draw(rng), names, 1)] for _ in range(trials)]
    )
    low, high = limits[..., 0], limits[..., 1]
    return float(((low <= truth) & (truth <= high)).mean(axis=0).min()), float(np.nanmean(high - low))


def main() -> None:
    rng = np.random.default_rng(0)
    print("| Design | Least coverage | Mean width |\n|---|---|---|")
    for name, design in DESIGNS.items():
        covered, width = coverage(design, TRIALS, rng)
        print(f"| {name} | {covered:.1%} | {width:.2f} |")


if __name__ == "__main__":
    main()
