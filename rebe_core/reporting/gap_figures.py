"""Figures of the gaps for one attribute: a row of panels for each model, and a column for each gap."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from rebe_core.analysis.conditions import Series
from rebe_core.fairness.assessment import KINDS
from rebe_core.fairness.metrics import GAPS
from rebe_core.reporting.formats import TITLES
from rebe_core.reporting.plotting import BLUE, GREY, ORANGE, SELECTOR_STYLES, Picture, finish, grid, mark, short

Families = Mapping[str, Sequence[Series]]
"""By model."""
FLOOR = "#d5d5d5"
LINE_INCHES = 0.27
TITLE_CHARACTERS = 44


def accuracy_against_bias(families: Families) -> Picture:
    figure, rows = grid(list(families), len(GAPS), 2.0, sharex=True, sharey=True)
    for panel, family, gap in _panels(rows, families):
        for one in family:
            colour, marker = SELECTOR_STYLES[one.selector]
            accuracies, gaps = [cell.accuracy for cell in one.cells], [seed.value for seed in one.per_seed(gap)]
            panel.plot(accuracies, gaps, marker, color=colour, markersize=5, alpha=0.75, clip_on=False)
            if not one.k:
                panel.axvline(one.value("mean", "accuracy"), color=GREY, linestyle="--", linewidth=1)
                panel.axhline(one.value("worst", gap), color=GREY, linestyle="--", linewidth=1)
        panel.set_xlabel("Accuracy")
        panel.tick_params(labelbottom=True)
    for row in rows:
        row[0].set_ylabel("Gap")
    rows[0][0].set_ylim(0, max(rows[0][0].get_ylim()[1], 0.1))
    return finish(figure, _selector_legend(families))


def differences(families: Families) -> Picture | None:
    families = {model: [one for one in family if one.baseline] for model, family in families.items()}
    if not (lines := max(map(len, families.values()))):
        return None
    figure, rows = grid(
        list(families),
        len(GAPS),
        1.3 * LINE_INCHES * max(lines, 2),
        left_inches=title_inches(chain(*families.values())),
        sharex=True,
    )
    styles = dict(zip(KINDS, [(BLUE, "o", -0.17), (ORANGE, "D", 0.17)], strict=True))
    for panel, family, gap in _panels(rows, families):
        panel.axvline(0, color="black", linewidth=0.8)
        for kind, (colour, marker, shift) in styles.items():
            for y, one in enumerate(family):
                if verdict := one.verdicts.get((kind, gap)):
                    face = "white" if verdict.word == "inconclusive" else colour
                    panel.plot([verdict.low, verdict.high], [y + shift] * 2, color=colour, linewidth=1.2)
                    panel.plot(one.difference(kind, gap), y + shift, marker, color=colour, markerfacecolor=face, ms=5)
        name_lines(panel, family, "Minus zero-shot")
    legend = [(mark(colour, marker), kind) for kind, (colour, marker, _) in styles.items()]
    return finish(figure, [*legend, (mark(GREY, "o", markerfacecolor="white"), "inconclusive")])


def over_seeds(families: Families) -> Picture:
    lines = max(map(len, families.values()))
    figure, rows = grid(
        list(families),
        len(GAPS),
        LINE_INCHES * max(lines, 2),
        left_inches=title_inches(chain(*families.values())),
        sharex=True,
    )
    for panel, family, gap in _panels(rows, families):
        where = np.arange(len(family))
        panel.barh(where, np.nan_to_num([one.gaps["mean"][gap].floor for one in family]), 0.75, color=FLOOR)
        panel.vlines([one.gaps["worst"][gap].floor for one in family], where - 0.38, where + 0.38, color="black")
        for y, one in enumerate(family):
            colour, marker = SELECTOR_STYLES[one.selector]
            gaps = [seed.value for seed in one.per_seed(gap)]
            heights = y + np.linspace(-0.3, 0.3, len(gaps) + 2)[1:-1]
            panel.plot(gaps, heights, marker, color=colour, markersize=4.5, alpha=0.8, clip_on=False)
        name_lines(panel, family, "Gap")
    rows[0][0].set_xlim(0, max(rows[0][0].get_xlim()[1], 0.1))
    floors = [(Patch(color=FLOOR), "noise floor"), (mark("black", "|", markersize=11), "floor of the worst seed")]
    return finish(figure, [(mark(GREY, "o"), "a seed"), *floors])


def against_k(families: Families) -> Picture | None:
    ks = sorted({one.k for family in families.values() for one in family})
    if sum(k > 0 for k in ks) < 2:
        return None
    figure, rows = grid(list(families), len(GAPS) + 1, 1.8, sharex=True)
    figure.subplots_adjust(wspace=0.3)
    for row, family in zip(rows, families.values(), strict=True):
        for panel, metric in zip(row, ["accuracy", *GAPS], strict=True):
            for selector in dict.fromkeys(one.selector for one in family):
                line = sorted((one for one in family if one.selector == selector), key=lambda one: one.k)
                (colour, marker), x = SELECTOR_STYLES[selector], [one.k for one in line]
                panel.plot(x, [one.value("mean", metric) for one in line], marker + "-", color=colour, markersize=4)
                if metric in GAPS:
                    floors = [one.gaps["mean"][metric].floor for one in line]
                    panel.plot(x, floors, ":" if line[0].k else "_", color=colour)
            panel.set(title=TITLES[metric], xlabel="k", xticks=ks[:: 1 + len(ks) // 9])
            panel.tick_params(labelbottom=True)
            if metric in GAPS:
                panel.set_ylim(0, max(panel.get_ylim()[1], 0.05))
    return finish(figure, _selector_legend(families))


def _panels(rows: list[list[Axes]], families: Families) -> Iterator[tuple[Axes, Sequence[Series], str]]:
    for row, family in zip(rows, families.values(), strict=True):
        for panel, gap in zip(row, GAPS, strict=True):
            panel.set_title(TITLES[gap])
            yield panel, family, gap


def title_inches(series: Iterable[Series]) -> float:
    return max(1.5, 0.075 * min(max(len(one.title) for one in series), TITLE_CHARACTERS))


def name_lines(panel: Axes, family: Sequence[Series], quantity: str) -> None:
    first = panel.get_subplotspec().is_first_col()  # type: ignore[union-attr]
    panel.set_yticks(range(len(family) * first), [short(one.title, TITLE_CHARACTERS) for one in family if first])
    panel.set(ylim=(len(family) - 0.5, -0.5), xlabel=quantity)
    panel.tick_params(labelbottom=True)


def _selector_legend(families: Families) -> list[tuple[Artist, str]]:
    selectors = dict.fromkeys(one.selector for family in families.values() for one in family)
    return [(mark(*SELECTOR_STYLES[selector]), selector) for selector in selectors]
