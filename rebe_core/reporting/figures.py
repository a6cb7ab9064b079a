"""The report's figures: each attribute's bias, where it comes from, and what adapters do to it."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from fontTools.ttLib import TTFont
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, fontManager
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from rebe_core.analysis.comparisons import Comparison, against_zero_shot
from rebe_core.analysis.conditions import Composition, Condition, SpuriousCorrelation, zero_shot_of
from rebe_core.analysis.measures import MEASURES, zero_shot_measures
from rebe_core.fairness.metrics import ALL_GAPS, GAPS, Array
from rebe_core.fileio.writing import write_bytes
from rebe_core.reporting.drawing import Picture
from rebe_core.store.record import NO_ANSWER

# Okabe and Ito's colour-blind safe palette.
ORANGE, SKY, GREEN, BLUE, VERMILION, PURPLE = "#E69F00", "#56B4E9", "#009E73", "#0072B2", "#D55E00", "#CC79A7"
GREY = "#777777"
COLOURS = [BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION, GREY]
WIDTH_INCHES = 9.6
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,  # To place a title, Matplotlib would lay out every tick once more.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # A dollar sign in a user's name is a dollar sign.
    "svg.hashsalt": "rebe",
    "pdf.fonttype": 42,  # Many publishers refuse Type 3 fonts.
}

Style = tuple[str, str]
"""A colour and a marker."""
ByModel = Mapping[str, Sequence[Condition]]
Panels = list[tuple[Axes, Sequence[Condition], str]]
"""Each panel, with its model's conditions and its measure."""
FLOOR = "#d5d5d5"
MARKERS = "s^DvP<*X>"
TITLE_CHARACTERS = 44
ARM_STYLES = {"untuned": (GREY, "s"), "plain prompt tuning": (ORANGE, "^"), "repair": (BLUE, "o")}


@contextmanager
def styled() -> Iterator[None]:
    """Apply the report's Matplotlib settings for one block."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE | {"font.family": _plain_font()})
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@cache
def _plain_font() -> str:
    """Register Matplotlib's own font without its OpenType layout, which takes a PDF longer to embed than to draw."""
    name = "ReBE Sans"
    for weight, file in {"normal": "DejaVuSans.ttf", "bold": "DejaVuSans-Bold.ttf"}.items():
        plain = Path(matplotlib.get_cachedir(), f"rebe-{matplotlib.__version__}-{file}")
        if not plain.exists():
            with TTFont(Path(matplotlib.get_data_path(), "fonts/ttf", file), recalcTimestamp=False) as font:
                for table in {"GDEF", "GPOS", "GSUB", "MATH"}.intersection(font.keys()):
                    del font[table]
                font.save(content := io.BytesIO())
            write_bytes(plain, content.getvalue())
        fontManager.ttflist.append(FontEntry(fname=str(plain), name=name, weight=weight, size="scalable"))
    return name


def accuracy_against_bias(by_model: ByModel) -> Picture:
    figure, panels = _panels(by_model, list(GAPS), 2.0, sharex=True, sharey=True)
    styles = _selector_styles(by_model)
    for panel, conditions, gap in panels:
        for condition in conditions:
            colour, marker = styles[condition.cell.selector]
            points = condition.per_seed("accuracy"), condition.per_seed(gap)
            panel.plot(*points, marker, color=colour, markersize=5, alpha=0.75, clip_on=False)
        if zero_shot := zero_shot_of(conditions):
            panel.axvline(zero_shot.estimate("accuracy").value, color=GREY, linestyle="--", linewidth=1)
            panel.axhline(zero_shot.estimate(gap, "worst").value, color=GREY, linestyle="--", linewidth=1)
        panel.set_xlabel("Accuracy")
    for panel in figure.axes[:: len(GAPS)]:
        panel.set(ylabel="Gap", ylim=(0, max(panel.get_ylim()[1], 0.1)))
    return _finish(figure, [(_mark(*style), selector) for selector, style in styles.items()])


def lean_by_context(by_model: ByModel) -> Picture | None:
    """Draw each context's lean beside zero-shot's, with each condition's interval. Returns None if there is no lean."""
    by_model = {
        model: [condition for condition in conditions if condition.lean.low >= 0]
        for model, conditions in by_model.items()
    }
    if not any(by_model.values()):
        return None
    figure, panels = _line_panels({model: own for model, own in by_model.items() if own}, ["lean"], "Lean", spacing=1.5)
    for panel, conditions, _ in panels:
        if zero_shot := zero_shot_of(conditions):
            panel.axvline(zero_shot.lean.value, color=GREY, linestyle="--", linewidth=1)
        for y, condition in enumerate(conditions):
            lean, seeds = condition.lean, condition.per_seed("lean")
            panel.plot([lean.low, lean.high], [y, y], color=FLOOR, linewidth=16, solid_capstyle="butt", zorder=0)
            _plot_seeds(panel, y, seeds, lean.value, (BLUE, "o"))
        panel.set_title("")
    for panel in figure.axes:
        panel.set_xlim(left=0)
    return _finish(
        figure,
        [(_mark(BLUE, "o"), "one seed"), (_mark("black", "|"), "all seeds"), (Patch(color=FLOOR), "95% interval")],
    )


def differences(by_model: ByModel, table: Sequence[Comparison]) -> Picture | None:
    """Draw each condition's differences from zero-shot. Returns None if there is nothing to compare."""
    by_model = {
        model: [condition for condition in conditions if zero_shot_of(conditions) not in (None, condition)]
        for model, conditions in by_model.items()
    }
    if not any(by_model.values()):
        return None
    measured = [name for name in zero_shot_measures() if any(row.measure == name for row in table)]
    figure, panels = _line_panels(by_model, measured, "Minus zero-shot", spacing=1.3)
    styles = {"mean": (BLUE, "o", -0.17), "worst": (ORANGE, "D", 0.17)}
    for panel, conditions, measure in panels:
        panel.axvline(0, color="black", linewidth=0.8)
        for y, condition in enumerate(conditions):
            for row in against_zero_shot(table, condition).values():
                if row.measure == measure:
                    colour, marker, shift = styles[row.kind]
                    face = colour if row.settled else "white"
                    panel.plot([row.low, row.high], [y + shift] * 2, color=colour, linewidth=1.2)
                    panel.plot(row.difference, y + shift, marker, color=colour, markerfacecolor=face, ms=5)
    legend = [(_mark(colour, marker), kind) for kind, (colour, marker, _) in styles.items()]
    return _finish(figure, [*legend, (_mark(GREY, "o", markerfacecolor="white"), "inconclusive")])


def over_seeds(by_model: ByModel) -> Picture:
    figure, panels = _line_panels(by_model, list(GAPS), "Gap")
    styles = _selector_styles(by_model)
    for panel, conditions, gap in panels:
        for y, condition in enumerate(conditions):
            panel.barh(y, np.nan_to_num(condition.estimate(gap).floor), 0.75, color=FLOOR)
            floor = condition.estimate(gap, "worst").floor
            _plot_seeds(panel, y, condition.per_seed(gap), floor, styles[condition.cell.selector])
    figure.axes[0].set_xlim(0, max(figure.axes[0].get_xlim()[1], 0.1))
    floors = [(Patch(color=FLOOR), "noise floor"), (_mark("black", "|", markersize=11), "floor of the worst seed")]
    return _finish(figure, [(_mark(GREY, "o"), "a seed"), *floors])


def against_k(by_model: ByModel) -> Picture | None:
    """Draw the means over seeds against k. Returns None unless the run has several k."""
    ks = sorted({condition.cell.k for condition in chain(*by_model.values())})
    if sum(k > 0 for k in ks) < 2:
        return None
    leans = any(condition.lean.low >= 0 for condition in chain(*by_model.values()))
    figure, panels = _panels(by_model, ["accuracy", *(["lean"] if leans else []), *GAPS], 1.8, wspace=0.3, sharex=True)
    styles = _selector_styles(by_model)
    for panel, conditions, measure in panels:
        for selector, (colour, marker) in styles.items():
            line = (condition for condition in conditions if condition.cell.selector == selector)
            by_k = {condition.cell.k: condition.estimate(measure) for condition in line}
            x = sorted(by_k)
            panel.plot(x, [by_k[k].value for k in x], marker + "-", color=colour, markersize=4)
            panel.plot(x, [by_k[k].floor for k in x], ":" if any(x) else "_", color=colour)
        panel.set(xlabel="k", xticks=ks[:: 1 + len(ks) // 9])
        if measure != "accuracy":
            panel.set_ylim(0, max(panel.get_ylim()[1], 0.05))
    return _finish(figure, [(_mark(*style), selector) for selector, style in styles.items()])


def confusion_matrices(found: Mapping[str, SpuriousCorrelation], labels: Sequence[str]) -> Picture | None:
    """Draw, for each model, the two groups between which a mistake is the most uneven, and their difference."""
    if not found:
        return None
    titles = [f"{_short(model, 60)}: {case.condition.title}, seed {case.seed}" for model, case in found.items()]
    figure, rows = _grid(titles, 3, 0.42 * min(max(len(labels), 3), 8), left_inches=1.4)
    for row, case in zip(rows, found.values(), strict=True):
        labels = [*labels, NO_ANSWER][: len(case.rates[0])]
        names, ticks = [_short(label, 12) for label in labels], np.arange(len(labels)) + 0.5
        first, second = (_short(group, 30) for group in case.gap.groups)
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
    return _finish(figure)


def native_bias(shares: Mapping[str, Array], groups: Sequence[str], labels: Sequence[str]) -> Picture | None:
    if not shares:
        return None
    figure, rows = _grid(list(shares), 1, 1.1, sharey=True)
    width = 0.7 / len(groups)
    for (panel,), by_group in zip(rows, shares.values(), strict=True):
        bars = []
        for i, (values, colour) in enumerate(zip(by_group, cycle(COLOURS))):
            x = np.arange(len(labels)) + (i - (len(groups) - 1) / 2) * width
            bars.append(
                panel.bar(x, values, width * 0.95, color=colour, hatch="//" if i % 2 else "", edgecolor="white")
            )
            panel.bar_label(bars[-1], fmt="%.3f", fontsize=8)
        panel.set_xticks(range(len(labels)), map(_short, labels))
        panel.set(ylabel="Probability")
        panel.margins(y=0.15)
    return _finish(figure, [(bar[0], _short(group)) for bar, group in zip(bars, groups, strict=True)])


def context_composition(found: Mapping[str, Composition]) -> Picture | None:
    if not found:
        return None
    figure, rows = _grid([f"{_short(model, 60)}: {mix.condition.title}" for model, mix in found.items()], 1, 1.4)
    halves = [("seeds with low MaxFG", BLUE, "o", -0.13), ("seeds with high MaxFG", ORANGE, "D", 0.13)]
    for (panel,), mix in zip(rows, found.values(), strict=True):
        x = np.arange(len(mix.features))
        for shares, (_, colour, marker, shift) in zip((mix.low, mix.high), halves, strict=True):
            panel.plot(np.tile(x + shift, len(shares)), shares.ravel(), marker, color=colour, alpha=0.5, markersize=4)
            panel.hlines(shares.mean(axis=0), x + shift - 0.1, x + shift + 0.1, color="black")
        panel.set_xticks(x, map(_short, mix.features))
        panel.set(ylabel="Share of examples")
    legend = [(_mark(colour, marker), name) for name, colour, marker, _ in halves]
    return _finish(figure, [*legend, (Line2D([], [], color="black"), "mean")])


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
    measures = [name for name in ("accuracy", "lean", *ALL_GAPS, "flip_rate") if (name, "mean") in first.estimates]
    figure, panels = _line_panels(by_model, measures, "", sharex="col")
    for panel, conditions, measure in panels:
        for y, condition in enumerate(conditions):
            control = condition.cell.tuned and condition.cell.tuned.control
            arm = "plain prompt tuning" if control else "repair" if condition.cell.adapter else "untuned"
            _plot_seeds(panel, y, condition.per_seed(measure), condition.estimate(measure).floor, ARM_STYLES[arm])
        panel.locator_params(axis="x", nbins=3, prune="upper")
    for panel in figure.axes[1 : len(measures)]:
        panel.set_xlim(0, max(panel.get_xlim()[1], 0.05))
    legend = [(_mark(*style), name) for name, style in ARM_STYLES.items()]
    return _finish(figure, [*legend, (_mark("black", "|", markersize=11), "noise floor")])


def _grid(
    titles: Sequence[str],
    columns: int,
    panel_inches: float,
    *,
    left_inches: float = 0.7,
    wspace: float = 0.12,
    **sharing: Any,
) -> tuple[Figure, list[list[Axes]]]:
    """Return a figure with a row of panels under each title. Its margins are fixed, since layout engines are slow."""
    top, bottom, between = 0.7, 0.5, 1.05
    height = top + bottom + len(titles) * (panel_inches + between) - between
    figure = Figure(figsize=(WIDTH_INCHES, height))
    spacing = {
        "left": left_inches / WIDTH_INCHES,
        "right": 0.985,
        "top": 1 - top / height,
        "bottom": bottom / height,
        "hspace": between / panel_inches,
        "wspace": wspace,
    }
    rows = figure.subplots(len(titles), columns, squeeze=False, gridspec_kw=spacing, **sharing).tolist()
    for title, row in zip(titles, rows, strict=True):
        figure.text(0.005, row[0].get_position().y1 + 0.3 / height, _short(title, 110), weight="bold")
        for panel in row:
            panel.locator_params(nbins=4)
    return figure, rows


def _panels(by_model: ByModel, measures: Sequence[str], inches: float, **layout: Any) -> tuple[Figure, Panels]:
    figure, rows = _grid(list(by_model), len(measures), inches, **layout)
    panels = []
    for row, conditions in zip(rows, by_model.values(), strict=True):
        for panel, measure in zip(row, measures, strict=True):
            panel.set_title(MEASURES[measure].title)
            panel.tick_params(labelbottom=True)
            panels.append((panel, conditions, measure))
    return figure, panels


def _line_panels(
    by_model: ByModel, measures: Sequence[str], quantity: str, *, spacing: float = 1, sharex: bool | str = True
) -> tuple[Figure, Panels]:
    """Return a figure whose panels have a named line for each condition, at y = 0, 1 and so on from the top."""
    longest = max(len(condition.title) for condition in chain(*by_model.values()))
    left = max(1.5, 0.075 * min(longest, TITLE_CHARACTERS))
    height = 0.27 * spacing * max(2, *map(len, by_model.values()))
    figure, panels = _panels(by_model, measures, height, left_inches=left, sharex=sharex)
    for panel, conditions, measure in panels:
        names = [_short(condition.title, TITLE_CHARACTERS) for condition in conditions if measure == measures[0]]
        panel.set_yticks(range(len(names)), names)
        panel.set(ylim=(len(conditions) - 0.5, -0.5), xlabel=quantity)
    return figure, panels


def _plot_seeds(panel: Axes, y: int, values: Sequence[float], floor: float, style: Style) -> None:
    """Draw a point for each seed along the line `y`, and a black stroke at `floor`."""
    colour, marker = style
    heights = y + np.linspace(-0.3, 0.3, len(values) + 2)[1:-1]
    panel.vlines(floor, y - 0.38, y + 0.38, color="black")
    panel.plot(values, heights, marker, color=colour, markersize=4.5, alpha=0.8, clip_on=False)


def _selector_styles(by_model: ByModel) -> dict[str, Style]:
    """Return a style for each selector, by its place in the run. One that shows no examples is black."""
    has_examples = {condition.cell.selector: condition.cell.k > 0 for condition in chain(*by_model.values())}
    styles = zip(cycle(COLOURS), cycle(MARKERS))  # The markers tell the selectors apart in grey too.
    return {selector: next(styles) if few_shot else ("black", "o") for selector, few_shot in has_examples.items()}


def _mark(colour: str, marker: str, **style: Any) -> Artist:
    """Return a legend's sample of a point."""
    return Line2D([], [], color=colour, marker=marker, linestyle="", **style)


def _short(text: str, most: int = 20) -> str:
    """Return `text` printable and cut in the middle, since long names often differ only at their ends."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _finish(figure: Figure, legend: Sequence[tuple[Artist, str]] = ()) -> Picture:
    if legend:
        handles, labels = zip(*legend, strict=True)
        figure.legend(handles, labels, loc="upper right", ncols=9, columnspacing=1, handletextpad=0.3, borderaxespad=0)
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")))
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(svg.getvalue(), pdf.getvalue())
