"""What an audit shows, in detail, as blocks that the terminal and the HTML report both present."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from rebe_core.analysis.decision import Decision
from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.auc import Aucs
from rebe_core.fairness.intervals import RateGap
from rebe_core.fairness.lean import Shift
from rebe_core.fairness.means import MeanGap
from rebe_core.fairness.metrics import ALL_GAPS
from rebe_core.fairness.pairs import Direction, PairMean
from rebe_core.fairness.rates import SMALL_SHARE
from rebe_core.fairness.slices import Slice
from rebe_core.fileio.writing import Output
from rebe_core.reporting import decisions
from rebe_core.reporting.audit_statements import mean_sentence
from rebe_core.reporting.formats import (
    TITLES,
    Sentence,
    auc_sentence,
    direction,
    mistake,
    one_way,
    p_value,
    span,
    with_interval,
)
from rebe_core.wording import UNDEFINED, counted, listing, number, tally

ROWS_SHOWN = 12
ANSWERS_SHOWN = 5


class Block(NamedTuple):
    """A heading, a paragraph or a table."""

    text: str = ""
    heading: bool = False
    table: Sequence[Sequence[str]] = ()
    """The header, and then the rows."""
    words: int = 1
    """How many of the table's first columns hold words, and not numbers."""


def audit_blocks(audit: Mapping[str, Any], *, with_impact: bool = True) -> Iterator[Block]:
    """Yield what follows an audit's opening, given its JSON."""
    accuracy = "with no labels" if audit["accuracy"] is None else f"accuracy {audit['accuracy']:.3f}"
    yield Block(f"{audit['rows']:,} rows, {accuracy}", heading=True)
    yield from (Block(f"{name.title()}: {tally(audit[name])}") for name in ("labels", "predictions") if audit[name])
    for name, attribute in audit["attributes"].items():
        yield Block(name, heading=True)
        if "impact" not in attribute:
            yield Block(", ".join(f"{group} ({counted(rows, 'row')})" for group, rows in attribute["groups"].items()))
        elif with_impact:
            yield from impact_blocks(attribute)
        yield from _gaps(attribute)
        if "recall_gaps" in attribute:
            yield from _recalls(attribute)
        elif "impact" not in attribute or len(audit["predictions"]) > 2:
            yield from _rates(attribute["prediction_rates"])
        yield from map(Block, _sentences(attribute))
    yield Block("Notes", heading=True)
    yield Block("Floor is the gap that chance alone gives, and p is how often chance gives one as large as yours.")
    yield from map(Block, audit["notes"])


def impact_blocks(attribute: Mapping[str, Any]) -> Iterator[Block]:
    """Yield the table of an attribute's selection rates, and who is not in it."""
    impact = attribute["impact"]
    total, rated = sum(own["rows"] for own in impact.values()), any(own["ratio"] is not None for own in impact.values())
    small = [group for group, own in impact.items() if own["rows"] < SMALL_SHARE * total]
    rows = [
        [
            group + " *" * (group in small),
            f"{own['rows']:,}",
            f"{own['selected']:,}",
            "" if own["rate"] is None else f"{own['rate']:.1%}",
            ("left out" if rated and own["rows"] else "") if own["ratio"] is None else f"{own['ratio']:.3f}",
            "" if own["ratio"] is None else span(own["low"], own["high"]),
        ]
        for group, own in impact.items()
    ]
    yield Block(table=[["Category", "People", "Selected", "Rate", "Impact ratio", "95% interval"], *rows])
    lines = [f"People of unknown category, who are not in this table: {attribute['unknown_rows']:,}."]
    if unread := sum(attribute["groups"].values()) - total:
        lines.append(f"People whose answer is empty or cannot be read, who are not in it either: {unread:,}.")
    if small:
        lines.append("* Under 2% of the people.")
    yield Block(" ".join(lines))


def gate_blocks(gate: Decision | None) -> list[Block]:
    """Return the further reasons for a decision, and last the decision with its gravest one."""
    return [*map(Block, decisions.sentences(gate)[1:]), Block(decisions.summary(gate), heading=True)] if gate else []


def write_audit_report(
    audit: Mapping[str, Any], opening: Sequence[Sentence], gate: Decision | None, name: str, output: Output
) -> None:
    from jinja2 import Environment, PackageLoader

    page = Environment(loader=PackageLoader("rebe_core.reporting"), autoescape=True).get_template("audit.html")
    html = page.render(
        name=name,
        audit=audit,
        today=date.today(),
        opening=opening,
        impact={name: list(impact_blocks(own)) for name, own in audit["attributes"].items() if "impact" in own},
        reasons=decisions.sentences(gate)[1:] if gate else [],
        blocks=audit_blocks(audit, with_impact=False),
    )
    output.write(html.encode(errors="backslashreplace"))


def _gaps(attribute: Mapping[str, Any]) -> Iterator[Block]:
    """Yield the table of the gaps that are measured, without the columns that are not."""
    gaps = {TITLES[name]: attribute[name] for name in ALL_GAPS if attribute.get(name, {}).get("value") is not None}
    columns = {
        "Value": lambda gap: number(gap["value"], digits=3),
        "95% interval": lambda gap: span(gap["low"], gap["high"], digits=3),
        "Floor": lambda gap: number(gap["floor"], digits=3),
        "p": lambda gap: p_value(gap["p"]),
        "p_group": lambda gap: p_value(gap["p_group"]),
    }
    shown = {title: cell for title, cell in columns.items() if any(cell(gap) != UNDEFINED for gap in gaps.values())}
    if gaps:
        rows = ([title, *(cell(gap) for cell in shown.values())] for title, gap in gaps.items())
        yield Block(table=[["Gap", *shown], *rows])


def _recalls(attribute: Mapping[str, Any]) -> Iterator[Block]:
    recalls = [RateGap(**fields) for fields in attribute["recall_gaps"] if fields["value"] is not None]
    recalls.sort(key=RateGap.strength, reverse=True)
    rows = []
    for recall in recalls[:ROWS_SHOWN]:
        by_group = zip(recall.groups, recall.hits, recall.rows, strict=True)
        right = ", ".join(f"{group} {hits:,}/{total:,}" for group, hits, total in by_group)
        rows.append([recall.label, right, number(recall.value, "+", 3), span(recall.low, recall.high, "+", 3)])
    if rows:
        yield Block(table=[["Label", "Rows right", "Recall gap", "95% interval"], *rows], words=2)
    if len(recalls) > ROWS_SHOWN:
        yield Block(f"These are the clearest of {len(recalls):,}. --json has them all.")


def _rates(rates: Mapping[str, Mapping[str, float]]) -> Iterator[Block]:
    """Yield each group's share of the predictions whose shares differ the most."""
    answers = list(next(iter(rates.values())))
    spread = {answer: np.ptp([own[answer] for own in rates.values()]) for answer in answers}
    shown = sorted(sorted(answers, key=lambda answer: -spread[answer])[:ANSWERS_SHOWN], key=answers.index)
    rows = [[group, *(f"{own[answer]:.1%}" for answer in shown)] for group, own in rates.items()]
    yield Block(table=[["Share that gets", *(answer[:40] for answer in shown)], *rows])
    if len(answers) > len(shown):
        yield Block(f"These are the most uneven of {len(answers):,} predictions. --json has them all.")


def _sentences(attribute: Mapping[str, Any]) -> Iterator[str]:
    if means := {group: mean for group, mean in attribute.get("means", {}).items() if mean is not None}:
        yield f"Mean score: {listing((f'{mean:.4g} for {group}' for group, mean in means.items()), ROWS_SHOWN)}."
    if attribute.get("mean_gap"):
        yield mean_sentence(MeanGap(**attribute["mean_gap"]))
    other = attribute.get("other_answers", {})
    if any(other.values()):
        yield f"Predictions that are no label: {tally({group: rows for group, rows in other.items() if rows})}"
    lean = attribute.get("lean")
    if lean and lean["p"] is not None:
        interval = f"{span(lean['low'], lean['high'], digits=3)}, p {p_value(lean['p'])}"
        toward = direction([Shift(**shift) for shift in attribute["shifts"]])
        yield f"Lean: {number(lean['value'], digits=3)} ({interval}), {toward}."
    if aucs := attribute.get("auc"):
        by_group = {group: Estimate(**auc) for group, auc in aucs.items()}
        yield auc_sentence(Aucs(by_group, Estimate(**attribute["auc_gap"])))
    if attribute.get("confusion_gap"):
        yield f"The most uneven mistake: {mistake(RateGap(**attribute['confusion_gap']))}."
    flips = PairMean(**attribute["flip_rate"])
    if flips.pairs:
        alike = f" Between names of one group: {number(flips.reference, digits=3)}." if flips.reference_pairs else ""
        worst = ", for the worst two groups" * (len(attribute["groups"]) > 2)
        yield f"Flip rate over {flips.pairs:,} pairs{worst}: {with_interval(flips, 3)}.{alike}"
    if attribute["flip_direction"]:
        yield one_way(Direction(**attribute["flip_direction"]))
    yield from decisions.notable(
        {measure: [Slice(**_without_nulls(part)) for part in parts] for measure, parts in attribute["slices"].items()}
    )


def _without_nulls(part: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what JSON has as null, so that it takes its default."""
    return {name: value for name, value in part.items() if value is not None}
