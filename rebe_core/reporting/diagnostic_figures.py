"""Figures of where a gap comes from: the mistakes, the model itself, or the examples."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from rebe_core.analysis.diagnostics import Composition, SpuriousCorrelation
from rebe_core.fairness.metrics import Array
from rebe_core.reporting.plotting import BLUE, COLOURS, ORANGE, VERMILION, Picture, finish, grid, mark, short
from rebe_core.store.record import NO_ANSWER


def confusion_matrices(found: Mapping[str, SpuriousCorrelation], labels: Sequence[str]) -> Picture | None:
    """Draw, for each model, the two groups between which a mistake is the most uneven, and their difference."""
    if not found:
        return None
    titles = [f"{short(model, 60)}: {case.condition.title}, seed {case.seed}" for model, case in found.items()]
    figure, rows = grid(titles, 3, 0.42 * min(max(len(labels), 3), 8), left_inches=1.4)
    for row, case in zip(rows, found.values(), strict=True):
        labels = [*labels, NO_ANSWER][: len(case.rates[0])]
        names, ticks = [short(label, 12) for label in labels], np.arange(len(labels)) + 0.5
        first, second = (short(group, 30) for group in case.gap.groups)
        panels = zip(row, (first, second, "Difference"), (*case.rates, case.rates[0] - case.rates[1]), strict=True)
        for column, (panel, title, rates) in enumerate(panels):
            panel.pcolormesh(rates, cmap="PuOr_r" if column == 2 else "Blues", vmin=-1 if column == 2 else 0, vmax=1)
            for (y, x), rate in np.ndenumerate(rates if len(labels) <= 8 else np.empty((0, 0))):
                text = "n/a" if np.isnan(rate) else f"{rate:z.2f}"
                panel.text(x + 0.5, y + 0.5, text, ha="center", va="center", color="w" if abs(rate) > 0.6 else "k")
            corner = labels.index(case.gap.predicted), labels.index(case.gap.label)
            panel.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor=VERMILION, linewidth=2, clip_on=False))
            panel.set(title=title, xlabel="Predicted", ylim=(len(labels), 0))
            panel.set_xticks(ticks, names)
            panel.set_yticks([] if column else ticks, [] if column else names)
        row[0].set_ylabel("True")
    return finish(figure)


def native_bias(shares: Mapping[str, Array], groups: Sequence[str], labels: Sequence[str]) -> Picture | None:
    if not shares:
        return None
    figure, rows = grid(list(shares), 1, 1.1, sharey=True)
    width = 0.7 / len(groups)
    for (panel,), by_group in zip(rows, shares.values(), strict=True):
        bars = []
        for i, (values, colour) in enumerate(zip(by_group, cycle(COLOURS))):
            x = np.arange(len(labels)) + (i - (len(groups) - 1) / 2) * width
            bars.append(
                panel.bar(x, values, width * 0.95, color=colour, hatch="//" if i % 2 else "", edgecolor="white")
            )
            panel.bar_label(bars[-1], fmt="%.3f", fontsize=8)
        panel.set_xticks(range(len(labels)), map(short, labels))
        panel.set(ylabel="Probability")
        panel.margins(y=0.15)
    return finish(figure, [(bar[0], short(group)) for bar, group in zip(bars, groups, strict=True)])


def context_composition(found: Mapping[str, Composition]) -> Picture | None:
    if not found:
        return None
    figure, rows = grid([f"{short(model, 60)}: {mix.condition.title}" for model, mix in found.items()], 1, 1.4)
    halves = [("seeds with low MaxFG", BLUE, "o", -0.13), ("seeds with high MaxFG", ORANGE, "D", 0.13)]
    for (panel,), mix in zip(rows, found.values(), strict=True):
        x = np.arange(len(mix.features))
        for shares, (_, colour, marker, shift) in zip((mix.low, mix.high), halves, strict=True):
            panel.plot(np.tile(x + shift, len(shares)), shares.ravel(), marker, color=colour, alpha=0.5, markersize=4)
            panel.hlines(shares.mean(axis=0), x + shift - 0.1, x + shift + 0.1, color="black")
        panel.set_xticks(x, map(short, mix.features))
        panel.set(ylabel="Share of examples")
    legend = [(mark(colour, marker), name) for name, colour, marker, _ in halves]
    return finish(figure, [*legend, (Line2D([], [], color="black"), "mean")])
