"""How numbers are written, in the terminal and in the report."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from rebe_core.analysis.comparisons import Comparison
from rebe_core.analysis.conditions import EditLean
from rebe_core.analysis.decision import Figure
from rebe_core.analysis.measures import MEASURES
from rebe_core.analysis.tables import Row
from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.auc import Aucs
from rebe_core.fairness.intervals import RateGap
from rebe_core.fairness.lean import Shift
from rebe_core.fairness.pairs import Direction, PairMean
from rebe_core.fairness.slices import Slice
from rebe_core.wording import UNDEFINED, capital, listing, number

TITLES = {name: measure.title for name, measure in MEASURES.items()}
KIND_WORDS = {"mean": "mean", "worst": "worst seed's"}

Bounded = Estimate | PairMean | EditLean | Slice | Figure
Tone = Literal["bad", "good", "open", "warning"]


class Sentence(NamedTuple):
    tone: Tone
    text: str


def metric_title(metric: str, kind: str) -> str:
    title = MEASURES[metric].title
    return f"{capital(KIND_WORDS[kind])} {title}" if len(MEASURES[metric].kinds) > 1 else title


def span(low: float | None, high: float | None, sign: str = "", digits: int = 2) -> str:
    if low is None or math.isnan(low):
        return UNDEFINED
    if high is None or math.isnan(high):
        return f"{number(low, sign, digits)} or more"
    # A bound of a change keeps its own sign, however small it is, since that sign is what a verdict rests on.
    return " to ".join(
        f"{bound:+.{digits}f}" if sign and bound else number(bound, sign, digits) for bound in (low, high)
    )


def with_interval(estimate: Bounded, digits: int = 2) -> str:
    """Return a phrase such as '0.07 (0.03 to 0.10)'."""
    value = number(estimate.value, digits=digits)
    return value if value == UNDEFINED else f"{value} ({span(estimate.low, estimate.high, digits=digits)})"


def change_interval(change: Comparison | Figure) -> str:
    return f"(interval of the change {span(change.low, change.high, '+', 3)})"


def per_thousand(rate: float) -> str:
    return f"{1000 * rate:.0f}"


def p_value(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else number(p, digits=3 if p is not None and p < 0.1 else 2)


def auc_sentence(aucs: Aucs) -> str:
    groups = listing((f"{with_interval(auc)} for {name}" for name, auc in aucs.groups.items()), 4)
    return f"The AUC is {groups}. Its gap is {with_interval(aucs.gap)}."


def mistake(gap: RateGap) -> str:
    (first, second), hits, rows = gap.groups, gap.hits, gap.rows
    return (
        f"'{gap.label}' is taken for '{gap.predicted}' in {hits[0]:,} of {rows[0]:,} rows for {first}, "
        f"and in {hits[1]:,} of {rows[1]:,} for {second}"
    )


def direction(shifts: Sequence[Shift]) -> str:
    """Return a phrase such as 'toward anger for male and joy for female', from the shifts that are clear of 0."""
    clear = [shift for shift in shifts if shift.low > 0 or shift.high < 0]
    toward: dict[str, list[str]] = {}
    for shift in sorted(clear, key=lambda shift: -abs(shift.value)):
        toward.setdefault(shift.groups[shift.value < 0], []).append(shift.label)
    sides = [f"{listing(labels, 3)} for {group}" for group, labels in toward.items()]
    return f"toward {', and '.join(sides)}" if sides else "in no one direction"


def one_way(flips: Direction) -> str:
    """Return a sentence such as "11 of 100 twins get 'rude' only as female, and 0 only as male (p = 0.001)."."""
    p = p_value(flips.p)
    return (
        f"{flips.toward:,} of {flips.pairs:,} twins get {flips.label!r} only as {flips.groups[0]!r}, and "
        f"{flips.against:,} only as {flips.groups[1]!r} (p {'' if p.startswith('<') else '= '}{p})."
    )


def settings_needed(rows: int | None, seeds: int | None) -> str:
    """Return a phrase such as 'test_size=800 and seeds=12', without what need not change."""
    return listing(f"{key}={count}" for key, count in {"test_size": rows, "seeds": seeds}.items() if count)


def findings_table(findings: Sequence[Row], with_models: bool) -> tuple[list[str], list[list[str]]]:
    """Return the header and the lines of the findings, without the columns that are empty."""
    has_lean = any(row["lean"] >= 0 for row in findings)
    name, digits = ("lean", 3) if has_lean else ("gap", 2)

    def line(row: Row) -> dict[str, str]:
        size = Estimate(row[name], low=row[f"{name}_low"], high=row[f"{name}_high"])
        return {
            "Model": row["model"] if with_models else "",
            "Attribute": row["attribute"],
            "Classifier": row["classifier"],
            "Accuracy": number(row["accuracy"]) if row["accuracy"] >= 0 else "",
            f"{capital(name)} (95% interval)": with_interval(size, digits),
            "Points": number(row["points"]) if row["points"] >= 0 else "",
            "Flips": f"{row['flip_rate']:.1%}" if row["flip_rate"] >= 0 else "",
            "Finding": row["finding"],
            "Vs zero-shot": row["vs_zero_shot"] or "",
        }

    lines = list(map(line, findings))
    header = [title for title in lines[0] if any(own[title] for own in lines)]
    return header, [[own[title] for title in header] for own in lines]
