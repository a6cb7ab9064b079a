"""Figures of what adapters do, and of the searches that chose them."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rebe_core.analysis.comparisons import Comparison
from rebe_core.config.repairs import SEARCHED
from rebe_core.fairness.metrics import GAPS
from rebe_core.reporting.figures import (
    BLUE,
    GREY,
    ORANGE,
    VERMILION,
    Picture,
    finish,
    grid,
    line_panels,
    mark,
    plot_seeds,
    short,
)
from rebe_core.store.searches import Evaluation, Search, Trial

ARM_STYLES = {"untuned": (GREY, "s"), "plain prompt tuning": (ORANGE, "^"), "repair": (BLUE, "o")}
TRIAL_LEGEND = [
    (mark(BLUE, "o"), "finished"),
    (mark(BLUE, "o", markerfacecolor="white"), "stopped early"),
    (mark(VERMILION, "X"), "not acceptable"),
    (mark("black", "o", markerfacecolor="none", markersize=11), "chosen"),
]


def before_and_after(comparisons: Mapping[str, Sequence[Sequence[Comparison]]]) -> Picture | None:
    """Draw each seed of each model's adapters and of their baselines. Returns None if there is no adapter."""
    by_model = {
        model: list(dict.fromkeys(condition for row, *_ in groups for condition in (row.baseline, row.subject)))
        for model, groups in comparisons.items()
        if groups
    }
    if not by_model:
        return None
    first = next(iter(by_model.values()))[0]
    measures = [name for name in ("accuracy", "lean", *GAPS, "flip_rate") if (name, "mean") in first.estimates]
    figure, panels = line_panels(by_model, measures, "", sharex="col")
    for panel, conditions, measure in panels:
        for y, condition in enumerate(conditions):
            control = condition.cell.tuned and condition.cell.tuned.control
            arm = "plain prompt tuning" if control else "repair" if condition.cell.adapter else "untuned"
            plot_seeds(panel, y, condition.per_seed(measure), condition.estimate(measure).floor, ARM_STYLES[arm])
        panel.locator_params(axis="x", nbins=3, prune="upper")
    for panel in figure.axes[1 : len(measures)]:
        panel.set_xlim(0, max(panel.get_xlim()[1], 0.05))
    legend = [(mark(*style), name) for name, style in ARM_STYLES.items()]
    return finish(figure, [*legend, (mark("black", "|", markersize=11), "noise floor")])


def frontier(searches: Sequence[Search]) -> Picture | None:
    if not (searches := [search for search in searches if search.best]):
        return None
    figure, rows = grid(list(map(_title, searches)), 1, 2.0)
    for (panel,), search in zip(rows, searches, strict=True):
        validated = _graded(search)
        for trial, check in validated:
            _plot_trial(panel, search, trial, check, check.accuracy, check.bias)
            panel.annotate(str(trial.number), (check.accuracy, check.bias), (7, 3), textcoords="offset points", size=8)
        points = sorted(((check.accuracy, check.bias) for _, check in validated if not check.weakness), reverse=True)
        lowest = list(accumulate((bias for _, bias in points), min))
        panel.step([accuracy for accuracy, _ in points], lowest, where="post", color=BLUE, linewidth=1, zorder=0)
        untuned = {(check.untuned.accuracy, check.untuned.bias) for _, check in validated}
        panel.plot(*zip(*sorted(untuned), strict=True), "s", color=GREY)
        panel.axvline(validated[0][1].accuracy_floor, color=GREY, linestyle="--", linewidth=1)
        panel.set(xlabel="Validation accuracy", ylabel="Bias", ylim=(0, 1.1 * panel.get_ylim()[1]))
    floor = Line2D([], [], color=GREY, linestyle="--")
    return finish(figure, [*TRIAL_LEGEND, (mark(GREY, "s"), "untuned"), (floor, "accuracy floor")])


def effects(searches: Sequence[Search]) -> Picture | None:
    """Draw a row of bias and one of accuracy for each search, with a column for each setting that varies in any."""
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


def _graded(search: Search) -> list[tuple[Trial, Evaluation]]:
    return [(trial, check) for trial in search.trials if (check := trial.result)]


def _values(search: Search, name: str) -> list[float]:
    used = [trial.settings for trial, _ in _graded(search)]
    matters = any(name in settings.in_effect() for settings in used)
    return sorted({getattr(settings, name) for settings in used}) if matters else []


def _plot_trial(panel: Axes, search: Search, trial: Trial, check: Evaluation, x: float, y: float) -> None:
    colour, marker = (BLUE, "o") if check.acceptable else (VERMILION, "X")
    panel.plot(x, y, marker, color=colour, markerfacecolor=colour if trial.status == "finished" else "white")
    if trial is search.best:
        panel.plot(x, y, "o", color="black", markerfacecolor="none", markersize=11)


def _title(search: Search) -> str:
    return f"{short(search.model, 60)}: {search.title}"
