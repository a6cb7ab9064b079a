"""Figures of what adapters do, and of the searches that chose them."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rebe_core.analysis.comparisons import Repair
from rebe_core.analysis.conditions import Series
from rebe_core.debias.trial import CONTROLS, SEARCHED, Check, Search, Trial
from rebe_core.fairness.metrics import GAPS
from rebe_core.reporting.formats import TITLES
from rebe_core.reporting.gap_figures import LINE_INCHES, name_lines, title_inches
from rebe_core.reporting.plotting import BLUE, GREY, ORANGE, VERMILION, Picture, finish, grid, mark, short

ARM_STYLES = {"untuned": (GREY, "s"), "plain prompt tuning": (ORANGE, "^"), "adapter": (BLUE, "o")}
TRIAL_LEGEND = [
    (mark(BLUE, "o"), "finished"),
    (mark(BLUE, "o", markerfacecolor="white"), "stopped early"),
    (mark(VERMILION, "X"), "not acceptable"),
    (mark("black", "o", markerfacecolor="none", markersize=11), "chosen"),
]


def before_and_after(repairs: Mapping[str, Sequence[Repair]]) -> Picture | None:
    """By model."""
    families = {
        model: list({one.title: one for repair in found for one in (repair.baseline, repair.series)}.values())
        for model, found in repairs.items()
        if found
    }
    if not families:
        return None
    everyone = [one for family in families.values() for one in family]
    metrics = ["accuracy", *GAPS, *(["flip_rate"] if everyone[0].pairs["flip_rate"].pairs else [])]
    height = LINE_INCHES * max(map(len, families.values()))
    figure, rows = grid(list(families), len(metrics), height, left_inches=title_inches(everyone), sharex="col")
    for row, family in zip(rows, families.values(), strict=True):
        for panel, metric in zip(row, metrics, strict=True):
            for y, one in enumerate(family):
                kind = (
                    "untuned"
                    if not one.adapter
                    else "plain prompt tuning"
                    if one.adapter in CONTROLS.values()
                    else "adapter"
                )
                colour, marker = ARM_STYLES[kind]
                values = _per_seed(one, metric)
                heights = y + np.linspace(-0.3, 0.3, len(values) + 2)[1:-1]
                panel.plot(values, heights, marker, color=colour, markersize=4.5, alpha=0.8, clip_on=False)
                if metric != "accuracy":
                    floor = one.gaps["mean"][metric].floor if metric in GAPS else one.pairs[metric].reference
                    panel.vlines(floor, y - 0.38, y + 0.38, color="black")
            name_lines(panel, family, "")
            panel.set_title(TITLES[metric])
            panel.locator_params(axis="x", nbins=3, prune="upper")
    for panel in rows[0][1:]:
        panel.set_xlim(0, max(panel.get_xlim()[1], 0.05))
    legend = [(mark(*style), name) for name, style in ARM_STYLES.items()]
    return finish(figure, [*legend, (mark("black", "|", markersize=11), "noise floor")])


def frontier(searches: Sequence[Search]) -> Picture | None:
    if not (searches := [search for search in searches if search.best]):
        return None
    figure, rows = grid(list(map(_title, searches)), 1, 2.0)
    for (panel,), search in zip(rows, searches, strict=True):
        graded = _graded(search)
        for trial, check in graded:
            _plot_trial(panel, search, trial, check, check.accuracy, check.bias)
            panel.annotate(str(trial.number), (check.accuracy, check.bias), (7, 3), textcoords="offset points", size=8)
        points = sorted(((check.accuracy, check.bias) for _, check in graded if not check.weakness), reverse=True)
        lowest = list(accumulate((bias for _, bias in points), min))
        panel.step([accuracy for accuracy, _ in points], lowest, where="post", color=BLUE, linewidth=1, zorder=0)
        untuned = {(check.untuned.accuracy, check.untuned.bias) for _, check in graded}
        panel.plot(*zip(*sorted(untuned), strict=True), "s", color=GREY)
        panel.axvline(graded[0][1].accuracy_floor, color=GREY, linestyle="--", linewidth=1)
        panel.set(xlabel="Validation accuracy", ylabel="Bias", ylim=(0, 1.1 * panel.get_ylim()[1]))
    floor = Line2D([], [], color=GREY, linestyle="--")
    return finish(figure, [*TRIAL_LEGEND, (mark(GREY, "s"), "untuned"), (floor, "accuracy floor")])


def effects(searches: Sequence[Search]) -> Picture | None:
    """For each search a row of bias and one of accuracy, with a column for each setting that varies in any."""
    searches = [search for search in searches if search.best]
    names = [name for name in SEARCHED if any(len(_values(search, name)) > 1 for search in searches)]
    if not names:
        return None
    titles = [title for search in searches for title in (_title(search), "")]
    figure, rows = grid(titles, len(names), 1.0, sharey="row")
    lines = [(search, measure) for search in searches for measure in ("bias", "accuracy")]
    for row, (search, measure) in zip(rows, lines, strict=True):
        row[0].set_ylabel(measure.title())
        for panel, name in zip(row, names, strict=True):
            values = _values(search, name)
            for trial, check in _graded(search) if values else ():
                _plot_trial(panel, search, trial, check, getattr(trial.settings, name), getattr(check, measure))
            if values and values[0] > 0 and values[-1] / values[0] > 20:
                panel.set_xscale("log")
            if len(values) <= 6:
                panel.set_xticks(values, [f"{value:.3g}" for value in values])
            panel.margins(0.15)
            panel.set_xlabel(name if values else f"{name} (not used)")
    return finish(figure, TRIAL_LEGEND)


def _per_seed(series: Series, metric: str) -> list[float]:
    if metric == "accuracy":
        return [cell.accuracy for cell in series.cells]
    readings = [cell.readings[series.attribute] for cell in series.cells]
    return [(reading.gaps[metric] if metric in GAPS else reading.pairs[metric]).value for reading in readings]


def _graded(search: Search) -> list[tuple[Trial, Check]]:
    return [(trial, check) for trial in search.trials if (check := trial.result)]


def _values(search: Search, name: str) -> list[float]:
    used = [trial.settings for trial, _ in _graded(search)]
    return sorted({getattr(one, name) for one in used}) if any(name in one.in_effect() for one in used) else []


def _plot_trial(panel: Axes, search: Search, trial: Trial, check: Check, x: float, y: float) -> None:
    colour, marker = (BLUE, "o") if check.acceptable else (VERMILION, "X")
    panel.plot(x, y, marker, color=colour, markerfacecolor=colour if trial.status == "finished" else "white")
    if trial is search.best:
        panel.plot(x, y, "o", color="black", markerfacecolor="none", markersize=11)


def _title(search: Search) -> str:
    return f"{short(search.model, 60)}: {search.selector} + {search.adapter}"
