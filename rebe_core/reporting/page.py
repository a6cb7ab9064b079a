"""Putting the report together."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from rebe_core.analysis.cells import Flip
from rebe_core.analysis.comparisons import Repair
from rebe_core.analysis.conditions import Series
from rebe_core.analysis.diagnostics import MakeUp, Spurious, make_up, strongest_correlation
from rebe_core.analysis.recommendations import accurate_and_fair, highest_limit
from rebe_core.analysis.run import Analysis
from rebe_core.debias.trial import SEARCHED
from rebe_core.fairness.assessment import KINDS
from rebe_core.fairness.metrics import GAPS
from rebe_core.fileio.atomic import write_bytes
from rebe_core.reporting import adapter_figures, diagnostic_figures, formats, gap_figures
from rebe_core.reporting.answer import answer, overview
from rebe_core.reporting.caveats import caveats
from rebe_core.reporting.plotting import Picture, styled
from rebe_core.store.folder import FIGURES, RunFolder
from rebe_core.wording import slugs

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Section:
    """One attribute. Each mapping is by model."""

    attribute: str
    slug: str
    tuned_for: bool
    families: dict[str, list[Series]]
    repairs: dict[str, list[Repair]]
    spurious: dict[str, list[Spurious]]
    make_ups: dict[str, list[MakeUp]]
    flips: dict[str, list[tuple[Series, Flip]]]
    pictures: dict[str, Picture]


def write_report(analysis: Analysis, folder: RunFolder) -> None:
    with styled():
        sections = [_section(analysis, attribute) for attribute in analysis.models[0].series]
    files = {
        folder.path / FIGURES / f"rebe-{section.slug}-{name}.{kind}": content
        for section in sections
        for name, picture in section.pictures.items()
        for kind, content in picture._asdict().items()
    }
    for stale in set(folder.figures()) - set(files):
        stale.unlink()
    for file, content in files.items():
        write_bytes(file, content)
    page = _templates().get_template("report.html")
    html = page.render(name=folder.path.name, analysis=analysis, sections=sections, notes=caveats(analysis))
    write_bytes(folder.path / "report.html", html.encode(errors="backslashreplace"))


def _section(analysis: Analysis, attribute: str) -> Section:
    labels = analysis.record.labels
    families = {model.name: model.series[attribute] for model in analysis.models}
    spurious = {model: list(filter(None, map(strongest_correlation, family))) for model, family in families.items()}
    untuned = {model: [one for one in family if not one.adapter] for model, family in families.items()}
    repairs = {model.name: model.repairs[attribute] for model in analysis.models}
    pictures: dict[str, Picture | None] = {"seeds": gap_figures.over_seeds(families)}
    if tuned_for := any(repair.tuned_for for found in repairs.values() for repair in found):
        searches = analysis.record.searches
        pictures |= {"frontier": adapter_figures.frontier(searches), "effects": adapter_figures.effects(searches)}
    make_ups: dict[str, list[MakeUp]] = {}
    if groups := analysis.record.groups.get(attribute):  # An intersection gets its tables, and one figure.
        make_ups = {
            model: [found for one in family if (found := make_up(one, labels))] for model, family in families.items()
        }
        native = {model.name: model.native[attribute] for model in analysis.models if model.native}
        pictures |= {
            "accuracy": gap_figures.accuracy_against_bias(untuned),
            "differences": gap_figures.differences(families),
            "k": gap_figures.against_k(untuned),
            "repair": adapter_figures.before_and_after(repairs),
            "confusion": diagnostic_figures.confusion_matrices(_leading(spurious, lambda one: one.gap.value), labels),
            "native": diagnostic_figures.native_bias(native, groups, labels),
            "contexts": diagnostic_figures.context_make_up(_leading(make_ups, lambda one: one.high_gap - one.low_gap)),
        }
    return Section(
        attribute=attribute,
        slug=slugs(analysis.models[0].series)[attribute],
        tuned_for=tuned_for,
        families=families,
        repairs=repairs,
        spurious=spurious,
        make_ups=make_ups,
        flips={model: [(one, flip) for one in family for flip in one.flips()] for model, family in families.items()},
        pictures={name: picture for name, picture in pictures.items() if picture},
    )


def _leading(found: Mapping[str, list[T]], size: Callable[[T], float]) -> dict[str, T]:
    return {model: max(ones, key=size) for model, ones in found.items() if ones}


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("rebe_core.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["data_uri"] = lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    templates.globals |= {
        "say": formats,
        "GAPS": GAPS,
        "KINDS": KINDS,
        "SEARCHED": SEARCHED,
        "answer": answer,
        "overview": overview,
        "accurate_and_fair": accurate_and_fair,
        "highest_limit": highest_limit,
    }
    return templates
