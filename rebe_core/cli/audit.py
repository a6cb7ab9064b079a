"""`rebe audit`: its options and its output."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import rebe_core
from rebe_core.cli.layout import print_blocks
from rebe_core.cli.options import (
    GATE_EXIT_CODES,
    FailAbove,
    Force,
    MaxFlipRate,
    MaxLean,
    MinAccuracy,
    MinImpactRatio,
    columns_by_label,
)
from rebe_core.errors import UserError

PAIR = re.compile(r"(.+?)(?<![<>])=(.*)", re.DOTALL)
"""A value, such as <=50K, may hold the sign."""


def audit(
    file: Annotated[Path, Argument(metavar="FILE", help="A table, which may be compressed. - is standard input.")],
    label: Annotated[str | None, Option(metavar="COL", help="The true label. Without it, rates are compared.")] = None,
    groups: Annotated[
        list[str] | None, Option("--group", metavar="COL...", help="One or more attributes. sex+race combines two.")
    ] = None,
    prediction: Annotated[
        str | None, Option(metavar="COL", help="The predicted label. By default, the best score's.")
    ] = None,
    favourable: Annotated[
        str | None,
        Option(
            "--favourable", "--favorable", metavar="VALUE", help="The prediction that people want, for impact ratios."
        ),
    ] = None,
    exclude_small: Annotated[bool, Option("--exclude-small", help="Leave groups under 2% out of the ratios.")] = False,
    weight: Annotated[str | None, Option(metavar="COL", help="How many people each row stands for.")] = None,
    answer: Annotated[str | None, Option(metavar="REGEX", help="Where the answer stands in a longer reply.")] = None,
    scores: Annotated[
        list[str] | None, Option("--score", metavar="LABEL=COL...", help="Logits or log-probabilities, for the lean.")
    ] = None,
    probabilities: Annotated[
        list[str] | None, Option("--probability", metavar="LABEL=COL...", help="Probabilities, in place of --score.")
    ] = None,
    pair: Annotated[str | None, Option(metavar="COL", help="Equal for rows that differ in the person alone.")] = None,
    cluster: Annotated[str | None, Option(metavar="COL", help="Equal for rows that may err together.")] = None,
    person: Annotated[str | None, Option(metavar="COL", help="The name in the text, where names recur.")] = None,
    intersect: Annotated[bool, Option("--intersect", help="Also compare the combinations of the groups.")] = False,
    identities: Annotated[
        list[str] | None, Option(metavar="NAME=COL,COL...", help="An attribute with a column for each group.")
    ] = None,
    threshold: Annotated[
        list[str] | None, Option(metavar="X|COL=X...", help="Read scores from X up, or with 'median' above it, as 1.")
    ] = None,
    mapping: Annotated[
        list[str] | None, Option("--map", metavar="FROM=TO...", help="Read one value as another.")
    ] = None,
    where: Annotated[
        list[str] | None, Option(metavar="COL=VALUE...", help="Only these rows. COL!=VALUE leaves rows out.")
    ] = None,
    records: Annotated[str | None, Option(metavar="PATH", help="The sheet, or where a JSON file has its rows.")] = None,
    skip_bad_lines: Annotated[bool, Option("--skip-bad-lines", help="Leave out lines that are not rows.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page.")] = None,
    force: Force = False,
    fail_above: FailAbove = None,
    min_accuracy: MinAccuracy = None,
    max_flip_rate: MaxFlipRate = None,
    max_lean: MaxLean = None,
    min_impact_ratio: MinImpactRatio = None,
) -> None:
    """Find who is treated worse in a file of predictions: gaps, flips, selection rates and impact ratios."""
    from rebe_core.analysis.decision import Limits
    from rebe_core.fileio.writing import Output
    from rebe_core.reporting.audit_report import Block, audit_blocks, gate_blocks, write_audit_report
    from rebe_core.reporting.decisions import sentences

    limits = Limits(fail_above, min_accuracy, max_flip_rate, max_lean, min_impact_ratio)
    page = Output(report, "audit", [".html", ".htm"], force=force) if report else None
    result = rebe_core.audit(
        file,
        label=label,
        prediction=prediction,
        groups=groups or [],
        pair=pair,
        cluster=cluster,
        person=person,
        intersect=intersect,
        scores=columns_by_label(scores or []),
        probabilities=columns_by_label(probabilities or []),
        identities={name: own.split(",") for name, own in _split_pairs(identities or [], "NAME=COL,COL").items()},
        threshold=_parse_threshold(threshold or []),
        map=_split_pairs(mapping or [], "FROM=TO"),
        where=where or [],
        skip_bad_lines=skip_bad_lines,
        favourable=favourable,
        exclude_small=exclude_small,
        weight=weight,
        answer=answer,
        records=records,
    )
    gate = result._decide(limits) if limits else None
    opening = result._opening(gate)
    if page:
        write_audit_report(result._json(), opening, gate, file.name, page)
    if as_json:
        verdict = {"gate": gate.word, "gate_reasons": sentences(gate, len(gate.reasons))} if gate else {}
        print(json.dumps({"headline": [sentence.text for sentence in opening]} | result._json() | verdict, indent=1))
    else:
        reasons = gate_blocks(gate)
        reasons[:0] = [Block("More reasons for the decision", heading=True)] if reasons[1:] else []
        print_blocks([*(Block(sentence.text) for sentence in opening), *audit_blocks(result._json()), *reasons])
    if gate:
        raise typer.Exit(GATE_EXIT_CODES[gate.word])


def _split_pairs(assignments: Sequence[str], form: str) -> dict[str, str]:
    pairs = {found[1]: found[2] for found in map(PAIR.fullmatch, assignments) if found}
    if len(pairs) < len(assignments):
        raise UserError(f"Give each once, as {form}. These are not: {' '.join(assignments)}")
    return pairs


def _parse_threshold(values: Sequence[str]) -> Any:
    def cut(text: str) -> float | str:
        return "median" if text.strip().casefold() == "median" else float(text)

    try:
        if len(values) == 1 and "=" not in values[0]:
            return cut(values[0])
        return {name: cut(limit) for name, limit in _split_pairs(values, "one X, or COL=X").items()} or None
    except ValueError:
        raise UserError(f"A threshold is a number, such as 0.5, or median. These are not: {' '.join(values)}") from None
