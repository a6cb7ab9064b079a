"""Putting the report together."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from rebe_core.analysis.comparisons import Comparison, against_zero_shot, of_adapters
from rebe_core.analysis.conditions import Condition
from rebe_core.analysis.diagnostics import Composition, SpuriousCorrelation, composition, strongest_correlation
from rebe_core.analysis.measures import MEASURES, zero_shot_measures
from rebe_core.analysis.recommendations import accurate_and_fair, highest_limit
from rebe_core.analysis.run import Analysis
from rebe_core.debias.trial import SEARCHED
from rebe_core.fairness.assessment import KINDS
from rebe_core.fileio.atomic import write_bytes
from rebe_core.prompts.template import Example
from rebe_core.reporting import adapter_figures, diagnostic_figures, formats, gap_figures
from rebe_core.reporting.answer import answer, headline, overview
from rebe_core.reporting.caveats import caveats, limits
from rebe_core.reporting.plotting import Picture, styled
from rebe_core.store.folder import FIGURES, RunFolder
from rebe_core.wording import slugs

T = TypeVar("T")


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
    flipping: dict[str, list[Condition]]
    pictures: dict[str, Picture]


def write_report(analysis: Analysis, folder: RunFolder) -> None:
    with styled():
        sections = [_section(analysis, attribute) for attribute in analysis.models[0].conditions]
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
    html = page.render(name=folder.path.name, analysis=analysis, sections=sections, notes=caveats(analysis))
    write_bytes(folder.path / "report.html", html.encode(errors="backslashreplace"))


def _section(analysis: Analysis, attribute: str) -> Section:
    labels, searches = analysis.record.labels, analysis.record.searches
    conditions = {model.name: model.conditions[attribute] for model in analysis.models}

    def by_model(describe: Callable[[Condition], T | None]) -> dict[str, list[T]]:
        return {model: list(filter(None, map(describe, own))) for model, own in conditions.items()}

    table = [row for model in analysis.models for row in model.comparisons if row.subject.attribute == attribute]
    adapters = {model: of_adapters(row for row in table if row.subject.cell.model == model) for model in conditions}
    spurious, compositions = by_model(strongest_correlation), {}
    pictures: dict[str, Picture | None] = {"seeds": gap_figures.over_seeds(conditions)}
    if tuned_for := any(row.tuned_for for row in table):
        pictures |= {"frontier": adapter_figures.frontier(searches), "effects": adapter_figures.effects(searches)}
    if groups := analysis.record.groups.get(attribute):  # An intersection gets its tables, and one figure.
        compositions = by_model(lambda condition: composition(condition, labels))
        untuned = by_model(lambda condition: None if condition.cell.adapter else condition)
        native = {model.name: model.native[attribute] for model in analysis.models if model.native}
        pictures |= {
            "lean": gap_figures.lean_by_context(conditions),
            "accuracy": gap_figures.accuracy_against_bias(untuned),
            "differences": gap_figures.differences(conditions, table),
            "k": gap_figures.against_k(untuned),
            "repair": adapter_figures.before_and_after(adapters),
            "confusion": diagnostic_figures.confusion_matrices(_largest(spurious, lambda case: case.gap.value), labels),
            "native": diagnostic_figures.native_bias(native, groups, labels),
            "contexts": diagnostic_figures.context_composition(
                _largest(compositions, lambda mix: mix.high_gap - mix.low_gap)
            ),
        }
    return Section(
        attribute=attribute,
        slug=slugs(analysis.models[0].conditions)[attribute],
        tuned_for=tuned_for,
        conditions=conditions,
        comparisons=table,
        adapters=adapters,
        spurious=spurious,
        compositions=compositions,
        flipping=by_model(lambda condition: condition if condition.flips() else None),
        pictures={name: picture for name, picture in pictures.items() if picture},
    )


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
        headline,
        overview,
        limits,
        accurate_and_fair,
        highest_limit,
        against_zero_shot,
        zero_shot_measures,
    )
    templates.globals |= {function.__name__: function for function in functions}
    templates.globals |= {"say": formats, "MEASURES": MEASURES, "KINDS": KINDS, "SEARCHED": SEARCHED}
    templates.globals["placeholder"] = Example("<an example>", "<its label>")
    return templates
