"""What an audit shows, as blocks that the terminal, a notebook and the HTML report all present."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rebe_core.analysis.decision import Decision
from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.auc import Aucs
from rebe_core.fairness.intervals import RateGap
from rebe_core.fairness.lean import Shift
from rebe_core.fairness.metrics import GAPS
from rebe_core.fairness.pairs import Direction, PairMean
from rebe_core.fairness.slices import Slice
from rebe_core.fileio.writing import Output
from rebe_core.reporting import decisions
from rebe_core.reporting.formats import (
    TITLES,
    auc_sentence,
    direction,
    mistake,
    one_way,
    p_value,
    span,
    with_interval,
)
from rebe_core.wording import number, tally

ROWS_SHOWN = 12


class Block(NamedTuple):
    """A heading, a paragraph or a table."""

    text: str = ""
    heading: bool = False
    table: Sequence[Sequence[str]] = ()
    """The header, and then the rows."""
    words: int = 1
    """How many of the table's first columns hold words, and not numbers."""


def audit_blocks(audit: Mapping[str, Any]) -> Iterator[Block]:
    """Yield the parts of an audit, given as its JSON. The first is its title."""
    accuracy = "with no labels" if audit["accuracy"] is None else f"accuracy {audit['accuracy']:.3f}"
    yield Block(f"{audit['rows']:,} rows, {accuracy}", heading=True)
    yield from (Block(f"{name.title()}: {tally(audit[name])}") for name in ("labels", "predictions") if audit[name])
    for name, attribute in audit["attributes"].items():
        yield Block(f"{name}: {attribute['finding']}", heading=True)
        yield Block(", ".join(f"{group} ({rows:,} rows)" for group, rows in attribute["groups"].items()))
        yield _gaps(attribute)
        yield from _recalls(attribute) if "recall_gaps" in attribute else [_rates(attribute["prediction_rates"])]
        yield from map(Block, _sentences(attribute))
    yield from map(Block, ["Floor: the gap that noise alone gives.", *audit["notes"]])


def gate_blocks(gate: Decision | None) -> list[Block]:
    """Return the further reasons for a decision, and last the decision with its gravest one."""
    return [*map(Block, decisions.sentences(gate)[1:]), Block(decisions.summary(gate), heading=True)] if gate else []


def write_audit_report(audit: Mapping[str, Any], gate: Decision | None, name: str, output: Output) -> None:
    from jinja2 import Environment, PackageLoader

    page = Environment(loader=PackageLoader("rebe_core.reporting"), autoescape=True).get_template("audit.html")
    html = page.render(name=name, blocks=[*reversed(gate_blocks(gate)), *audit_blocks(audit)])
    output.write(html.encode(errors="backslashreplace"))


def _gaps(attribute: Mapping[str, Any]) -> Block:
    gaps = {TITLES[name]: attribute[name] for name in GAPS if name in attribute} or {"Rates": attribute["rate_gap"]}
    tests = ["p", "p_group"] if any(gap["p_group"] is not None for gap in gaps.values()) else ["p"]
    rows = [
        [
            title,
            number(gap["value"], digits=3),
            span(gap["low"], gap["high"], digits=3),
            number(gap["floor"], digits=3),
            *(p_value(gap[test]) for test in tests),
        ]
        for title, gap in gaps.items()
    ]
    return Block(table=[["Gap", "Value", "95% interval", "Floor", *tests], *rows])


def _recalls(attribute: Mapping[str, Any]) -> Iterator[Block]:
    recalls = [RateGap(**fields) for fields in attribute["recall_gaps"]]
    recalls.sort(key=lambda recall: (0, 0) if recall.value is None else recall.strength(), reverse=True)
    rows = []
    for recall in recalls[:ROWS_SHOWN]:
        by_group = zip(recall.groups, recall.hits, recall.rows, strict=True)
        right = ", ".join(f"{group} {hits:,}/{total:,}" for group, hits, total in by_group)
        rows.append([recall.label, right, number(recall.value, "+", 3), span(recall.low, recall.high, "+", 3)])
    if rows:
        yield Block(table=[["Label", "Rows right", "Recall gap", "95% interval"], *rows], words=2)
    if len(recalls) > ROWS_SHOWN:
        yield Block(f"These are the clearest of {len(recalls):,}. --json has them all.")


def _rates(rates: Mapping[str, Mapping[str, float]]) -> Block:
    answers = next(iter(rates.values()))
    rows = [[answer[:40], *(f"{own[answer]:.1%}" for own in rates.values())] for answer in answers]
    return Block(table=[["Prediction", *rates], *rows])


def _sentences(attribute: Mapping[str, Any]) -> Iterator[str]:
    if "rate_gap" in attribute:
        yield "Rates can differ because the groups' texts do. Only labels or twins show whether that is the classifier."
    other = attribute.get("other_answers", {})
    if any(other.values()):
        yield f"Predictions that are no label: {tally(other)}"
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
