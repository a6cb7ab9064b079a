"""Putting the report together."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, zip_longest
from operator import methodcaller
from typing import TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from rebe_core.analysis.comparisons import Comparison, against_zero_shot, of_adapters
from rebe_core.analysis.conditions import (
    Composition,
    Condition,
    SpuriousCorrelation,
    composition,
    condition_title,
    strongest_correlation,
)
from rebe_core.analysis.measures import MEASURES, SKILLS, zero_shot_measures
from rebe_core.analysis.run import Analysis
from rebe_core.analysis.shipping import contexts_to_use
from rebe_core.analysis.tables import Row
from rebe_core.config.repairs import SEARCHED
from rebe_core.fairness.assessment import KINDS
from rebe_core.fileio.writing import write_bytes
from rebe_core.prompts.template import Example
from rebe_core.reporting import formats
from rebe_core.reporting.answer import answer, opening
from rebe_core.reporting.drawing import DrawAll, Drawing, Picture
from rebe_core.reporting.edits import marked
from rebe_core.reporting.headline import bottom_line, headline, lead
from rebe_core.reporting.results import Results, limits
from rebe_core.store.folder import FIGURES
from rebe_core.wording import slugs

T = TypeVar("T")
PAIRS_SHOWN = 10
EMBEDDED_BYTES = 1_400_000
"""The most SVG that the page holds, which takes a third more there. The other figures are linked."""


@dataclass(frozen=True, kw_only=True)
class Section:
    """The report's part on one attribute. Each mapping but `pictures` is by model."""

    attribute: str
    slug: str
    tuned_for: bool
    conditions: dict[str, list[Condition]]
    comparisons: list[Comparison]
    adapters: dict[str, list[list[Comparison]]]
    spurious: dict[str, list[SpuriousCorrelation]]
    compositions: dict[str, list[Composition]]
    pictures: dict[str, Picture] = field(default_factory=dict)


def write_report(analysis: Analysis, results: Results, draw_all: DrawAll | None) -> None:
    """Write report.html and the figures. With no `draw_all`, it has tables alone."""
    folder = analysis.folder
    sections = [_section(analysis, attribute) for attribute in analysis.models[0].conditions]
    illustrated = sections if draw_all else []
    drawings = [(section, *figure) for section in illustrated for figure in _figures(analysis, section).items()]
    drawn = draw_all([drawing for *_, drawing in drawings]) if draw_all else []
    for (section, name, _), picture in zip(drawings, drawn, strict=True):
        if picture:
            section.pictures[name] = picture
    files = {
        folder.path / FIGURES / f"rebe-{section.slug}-{name}.{kind}": content
        for section in sections
        for name, picture in section.pictures.items()
        for kind, content in picture._asdict().items()
    }
    for stale in set(folder.figures()) - set(files):
        folder.remove(stale)
    for file, content in files.items():
        write_bytes(file, content)
    page = _templates().get_template("report.html")
    html = page.render(
        name=folder.path.name,
        analysis=analysis,
        sections=sections,
        embedded=_embedded(sections),
        results=results,
        pairs=_pairs_to_show(analysis),
    )
    write_bytes(folder.path / "report.html", html.encode(errors="backslashreplace"))


def _pairs_to_show(analysis: Analysis) -> list[Row]:
    """Return the pairs that differ most under the headline's classifiers, by attribute in turn. No row recurs."""
    leading = (lead(model, attribute) for model in analysis.models for attribute in model.attributes)
    queues: dict[object, list[Row]] = {
        (own.cell.model, condition_title(own.cell.selector, own.cell.k, None), own.attribute): [] for own in leading
    }
    seen: set[int] = set()
    for pair in analysis.pairs:
        queue, rows = (
            queues.get((pair["model"], pair["classifier"], pair["attribute"])),
            {pair["row_id_a"], pair["row_id_b"]},
        )
        if queue is not None and pair["difference"] > 0 and seen.isdisjoint(rows):
            queue.append(pair)
            seen |= rows
    shown = list(filter(None, chain(*zip_longest(*queues.values()))))[:PAIRS_SHOWN]
    return sorted(shown, key=lambda pair: -pair["difference"])


def _section(analysis: Analysis, attribute: str) -> Section:
    conditions = {model.name: model.conditions[attribute] for model in analysis.models}

    def by_model(describe: Callable[[Condition], T | None]) -> dict[str, list[T]]:
        return {model: list(filter(None, map(describe, own))) for model, own in conditions.items()}

    table = [row for model in analysis.models for row in model.comparisons if row.subject.attribute == attribute]
    crossed = attribute not in analysis.record.groups
    return Section(
        attribute=attribute,
        slug=slugs(analysis.models[0].conditions)[attribute],
        tuned_for=any(row.tuned_for for row in table),
        conditions=conditions,
        comparisons=table,
        adapters={model: of_adapters(row for row in table if row.subject.cell.model == model) for model in conditions},
        spurious=by_model(strongest_correlation),
        compositions={} if crossed else by_model(partial(composition, labels=analysis.record.labels)),
    )


def _figures(analysis: Analysis, section: Section) -> dict[str, Drawing]:
    """Return, by name, a call that draws each of the section's figures, or finds that there is nothing to draw."""
    record, conditions = analysis.record, section.conditions
    groups = record.groups.get(section.attribute)
    seeds: dict[str, Drawing] = {"seeds": methodcaller("over_seeds", conditions)}
    if not groups:  # An intersection gets its tables, and one figure.
        return seeds if record.labelled else {}
    draws: dict[str, Drawing] = {
        "lean": methodcaller("lean_by_context", conditions),
        "differences": methodcaller("differences", conditions, section.comparisons),
        "repair": methodcaller("before_and_after", section.adapters),
    }
    if not record.labelled:
        return draws
    untuned = {
        model: [condition for condition in own if not condition.cell.adapter] for model, own in conditions.items()
    }
    native = {model.name: model.native[section.attribute] for model in analysis.models if model.native}
    mistakes = _largest(section.spurious, lambda case: case.gap.value)
    contexts = _largest(section.compositions, lambda mix: mix.high_gap - mix.low_gap)
    return (
        draws
        | seeds
        | {
            "accuracy": methodcaller("accuracy_against_bias", untuned),
            "k": methodcaller("against_k", untuned),
            "confusion": methodcaller("confusion_matrices", mistakes, record.labels),
            "native": methodcaller("native_bias", native, groups, record.labels),
            "contexts": methodcaller("context_composition", contexts),
        }
    )


def _embedded(sections: Sequence[Section]) -> set[tuple[str, str]]:
    """Return the slug and the name of the figures that fit in the page: those of the lean first, then the smallest."""
    sizes = {
        (section.slug, name): len(picture.svg) for section in sections for name, picture in section.pictures.items()
    }
    order = sorted(sizes, key=lambda figure: (figure[1] != "lean", sizes[figure]))
    totals = accumulate(sizes[figure] for figure in order)
    return {figure for figure, total in zip(order, totals, strict=True) if total <= EMBEDDED_BYTES}


def _largest(by_model: Mapping[str, list[T]], size: Callable[[T], float]) -> dict[str, T]:
    return {model: max(found, key=size) for model, found in by_model.items() if found}


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("rebe_core.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["data_uri"] = lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    functions = (
        answer,
        bottom_line,
        headline,
        opening,
        marked,
        limits,
        contexts_to_use,
        against_zero_shot,
        zero_shot_measures,
    )
    templates.globals |= {function.__name__: function for function in functions}
    templates.globals |= {"say": formats, "MEASURES": MEASURES, "SKILLS": SKILLS, "KINDS": KINDS, "SEARCHED": SEARCHED}
    templates.globals["placeholder"] = Example("<an example>", "<its label>")
    return templates
