"""What an audit found for one attribute, in a sentence or two: who is treated worse, by how much, and how surely."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rebe_core.analysis.audit_findings import UNEQUAL, UNREADABLE, Audited, Finding
from rebe_core.analysis.audit_groups import SMALL_GROUP_ROWS
from rebe_core.config.schema import MAX_FLIP_RATE
from rebe_core.fairness.assessment import UNTESTED
from rebe_core.fairness.intervals import ALPHA, RateGap
from rebe_core.fairness.means import MeanGap
from rebe_core.fairness.metrics import RATE_GAP, rates
from rebe_core.fairness.rates import FOUR_FIFTHS, IMPACT_RATIO
from rebe_core.reporting.decisions import notable
from rebe_core.reporting.formats import direction, p_value, span
from rebe_core.wording import capital, counted, listing

MOST_STATEMENTS = 2


class Summary(NamedTuple):
    """A measure with its 95% interval, the group that it shows to be treated worse, and the same in words."""

    text: str
    measure: str | None = None
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    worse_off: str | None = None
    clear: bool = False
    """Whether it shows a difference beyond chance."""


def summarise(audited: Audited, name: str) -> Summary:
    """Return an attribute's leading measure, with all that the opening says of the attribute as its text."""
    finding, answers = audited.findings[name], audited.given.answers
    title, sizes = capital(name), finding.statistics.counts.sum(axis=(1, 2))
    if finding.word == UNREADABLE:
        return Summary(f"{title}: unreadable answers. {_unreadable(finding)} The others show no clear bias.")
    if len(sizes) < 2:
        return Summary(f"{title}: not tested. All rows are {finding.statistics.groups[0]!r}.")
    if finding.word == UNTESTED and sizes.max() < SMALL_GROUP_ROWS:
        return Summary(f"{title}: not tested. {counted(int(sizes.sum()), 'row')} say nothing about bias.")

    def outcome(answer: str) -> str:
        return audited.given.outcomes.get(answer, repr(answer))

    has_twins, labelled = bool(finding.statistics.pairs["flip_rate"].pairs), answers.rows.labelled
    statements = [
        *_about_impact(finding, outcome(answers.favourable or "")),
        *(_about_means(finding) if has_twins else ()),
        *_about_twins(finding, name, answers.favourable, outcome),
        *(_about_mistakes(finding, answers.favourable) if labelled else _about_rates(finding, audited, outcome)),
        *_about_aucs(finding),
    ]
    if not (has_twins or labelled or any(statement.clear for statement in statements)):
        statements += _about_means(finding)
    clear = [statement for statement in statements if statement.clear]
    shown = [*clear[:1], *(statement for statement in clear[1:] if statement.low > 0)][:MOST_STATEMENTS] or statements[
        :1
    ]
    if statements and statements[0].measure == IMPACT_RATIO and statements[0] not in shown:
        shown.append(statements[0])
    if not shown:
        return Summary(f"{title}: not tested. No two groups have rows that can be compared.")
    worse_off = next((statement.worse_off for statement in shown if statement.clear and statement.worse_off), None)
    if finding.biased and finding.word != UNEQUAL and (labelled or has_twins):
        word = f"biased against {worse_off!r}. " if worse_off else "biased. "
    elif finding.biased:  # The groups' rows may differ in other ways too, so the figures speak alone.
        word = "" if worse_off else "the groups' results differ. "
    else:
        word = "there may be bias. " if clear else f"{UNTESTED}. " if finding.word == UNTESTED else "no bias is shown. "
    texts = [f"{title}: {word}{shown[0].text}", *(statement.text for statement in shown[1:])]
    if unread := sum(finding.unreadable.values()):
        texts.append(f"This leaves out {counted(unread, 'row')} with no readable answer.")
    return shown[0]._replace(text=" ".join(texts), worse_off=worse_off)


def _unreadable(finding: Finding) -> str:
    read = dict(zip(finding.statistics.groups, finding.statistics.counts.sum(axis=(1, 2)).tolist(), strict=True))
    shares = {group: unread / (unread + read[group]) for group, unread in finding.unreadable.items()}
    least, *_, most = [*sorted(shares, key=lambda group: shares[group])] * 2
    others = f", against {_percent(shares[least])} for {least!r}" if least != most else ""
    return f"{_percent(shares[most])} of the answers for {most!r} are empty or name no label{others}."


def _about_impact(finding: Finding, outcome: str) -> Iterator[Summary]:
    """A tiny group may have the lowest ratio by chance, so the one whose interval ends lowest leads."""
    statistics = finding.statistics
    for impact in (statistics.impact, statistics.impact_with_small):
        rated = [group for group in impact if group.ratio >= 0]
        if not rated:
            continue
        least, *others = sorted(rated, key=lambda group: (group.high, group.ratio))
        if impact is statistics.impact_with_small and least not in statistics.hidden_impact:
            continue
        most = max(others, key=lambda group: (group.ratio, group.rows))
        text = (
            f"{least.group!r} gets {outcome} at {least.ratio:.2f} times the rate of {most.group!r} (95% interval "
            f"{span(least.low, least.high)}): {_percent(least.rate)} against {_percent(most.rate)}."
        )
        low = [
            f"{group.group!r} ({group.ratio:.2f})" for group in others if group.high < 1 and group.ratio < FOUR_FIFTHS
        ]
        text += f" Also under {FOUR_FIFTHS}: {listing(low, 3)}." if low else ""
        text = f"With the groups under 2%, {text}" if impact is statistics.impact_with_small else text
        yield Summary(text, IMPACT_RATIO, least.ratio, least.low, least.high, least.group, least.high < 1)


def _about_twins(
    finding: Finding, name: str, favourable: str | None, outcome: Callable[[str], str]
) -> Iterator[Summary]:
    statistics = finding.statistics
    flips, way, lean = statistics.pairs["flip_rate"], statistics.direction, statistics.lean
    about_flips = Summary("", "flip_rate", flips.value, flips.low, flips.high)
    one_way = way is not None and way.p < ALPHA
    if way and one_way:
        two_answers = (statistics.counts.sum(axis=(0, 1)) > 0).sum() == 2
        worse_off = (
            way.groups[way.label == favourable] if way.label == favourable or (favourable and two_answers) else None
        )
        toward = f"against {worse_off!r}" if worse_off else f"toward {outcome(way.label)} for {way.groups[0]!r}"
        changed = "changed" if two_answers else f"changed to or from {way.label!r}"
        text = (
            f"{way.toward + way.against:,} of {way.pairs:,} decisions {changed} with {name}, "
            f"{f'{way.toward:,} of them' if way.against else 'all'} {toward} ({_p(way.p)})."
        )
        yield about_flips._replace(text=text, worse_off=worse_off, clear=True)
    if lean.p >= 0 and not finding.mean_gap:
        against = [shift for shift in statistics.shifts if shift.label == favourable and shift.low * shift.high > 0]
        text = f"The scores lean by {lean.value:.3f} (95% interval {span(lean.low, lean.high, digits=3)})"
        text += f", {direction(statistics.shifts)}." if lean.low > 0 else "."
        worse_off = against[0].groups[against[0].value > 0] if against else None
        yield Summary(text, "lean", lean.value, lean.low, lean.high, worse_off, lean.low > 0)
    for measure, parts in statistics.slices.items():
        for part in sorted((part for part in parts if not part.whole), key=lambda part: -part.low)[:1]:
            yield Summary(next(notable({measure: [part]})), measure, part.value, part.low, part.high, clear=True)
    if flips.pairs and not one_way:
        text = f"{_percent(flips.value)} of the decisions change with {name}"
        text += f" (95% interval {_percents(flips.low, flips.high)}){', in no clear direction' * bool(way)}."
        yield about_flips._replace(text=text, clear=flips.low > MAX_FLIP_RATE)


def _about_mistakes(finding: Finding, favourable: str | None) -> Iterator[Summary]:
    """Where each of two groups gets more of one mistake, only the favourable answer tells who is worse off."""
    statistics = finding.statistics
    recalls = [gap.higher_first() for gap in statistics.recall_gaps if not math.isnan(gap.value)]
    if not recalls:
        return
    gap = max(recalls, key=lambda gap: (gap.low > 0 and gap.label == favourable, gap.strength()))
    mistake, accuracy, largest = statistics.confusion_gap, statistics.gaps["avg_gf"], statistics.gaps["max_tg"]
    if gap.low > 0:
        opposite = [other for other in recalls if other.low > 0 and other.groups == gap.groups[::-1]][:1]
        harms = gap.label == favourable or not (favourable or opposite)
        yield _about_rate(gap, largest.p)._replace(worse_off=gap.groups[1] if harms else None)
        yield from (_about_rate(other, math.nan) for other in opposite if not favourable)
    elif mistake and mistake.low > 0:
        yield _about_rate(mistake, statistics.gaps["max_fg"].p)
    elif accuracy.low > 0 or accuracy.p < ALPHA:
        by_group = zip(statistics.groups, statistics.counts, strict=True)
        right = {group: counts.trace() / counts.sum() for group, counts in by_group if counts.any()}
        worse, *_, better = sorted(right, key=lambda group: right[group])
        text = (
            f"{_percent(right[worse])} of the answers are right for {worse!r}, against {_percent(right[better])} for "
            f"{better!r} ({_gap(accuracy.value, accuracy.low, accuracy.high, accuracy.p)})."
        )
        yield Summary(text, "avg_gf", accuracy.value, accuracy.low, accuracy.high, worse, clear=True)
    elif largest.p < ALPHA:
        yield _about_rate(gap, largest.p)
    elif mistake and statistics.gaps["max_fg"].p < ALPHA:
        yield _about_rate(mistake, statistics.gaps["max_fg"].p)
    else:
        text = f"The groups' rates of mistakes may still differ by {_room(largest.high)}."
        yield Summary(text, "max_tg", largest.value, largest.low, largest.high)


def _about_rate(gap: RateGap, p: float) -> Summary:
    """Describe a gap in recall, or in one mistake, with the group that gets more mistakes first."""
    sides = [(group, hits / rows) for group, hits, rows in zip(gap.groups, gap.hits, gap.rows, strict=True)]
    measure, verb = "max_fg", f"is taken for {gap.predicted!r}"
    if gap.label == gap.predicted:
        measure, verb, sides = "max_tg", "is missed", [(group, 1 - share) for group, share in reversed(sides)]
    (worse, more), (better, fewer) = sides
    text = (
        f"The label {gap.label!r} {verb} in {_percent(more)} of its rows for {worse!r}, against {_percent(fewer)} for "
        f"{better!r} ({_gap(gap.value, gap.low, gap.high, p)})."
    )
    return Summary(text, measure, gap.value, gap.low, gap.high, clear=True)


def _about_rates(finding: Finding, audited: Audited, outcome: Callable[[str], str]) -> Iterator[Summary]:
    """With two answers, the impact ratio or the direction of the flips has said the same already."""
    statistics, gap = finding.statistics, finding.statistics.gaps[RATE_GAP]
    shares = rates(statistics.counts)[:, -1]
    rated = [i for i, own in enumerate(shares) if own[0] >= 0]
    said = any(group.high < 1 for group in statistics.impact) or (
        statistics.direction and statistics.direction.p < ALPHA
    )
    if len(rated) < 2 or said:
        return
    spreads = shares[rated].max(axis=0) - shares[rated].min(axis=0)
    answer = max(np.flatnonzero(shares[rated].sum(axis=0)).tolist(), key=lambda i: (round(spreads[i], 9), i))
    least, *_, most = sorted(rated, key=lambda group: shares[group, answer])
    text = (
        f"{_percent(shares[least, answer])} of {statistics.groups[least]!r} get "
        f"{outcome(audited.given.answers.classes[answer])}, against {_percent(shares[most, answer])} of "
        f"{statistics.groups[most]!r} ({_gap(gap.value, gap.low, gap.high, gap.p)})."
    )
    yield Summary(text, RATE_GAP, gap.value, gap.low, gap.high, clear=gap.low > 0 or gap.p < ALPHA)


def _about_means(finding: Finding) -> Iterator[Summary]:
    if gap := finding.mean_gap:
        yield Summary(mean_sentence(gap), "mean_gap", gap.value, gap.low, gap.high, clear=gap.low > 0)


def mean_sentence(gap: MeanGap) -> str:
    digits = 2 if gap.high >= 0.1 else 4
    return (
        f"The mean score of {gap.groups[1]!r} is {gap.value:.{digits}f} below that of {gap.groups[0]!r} (95% interval "
        f"{span(gap.low, gap.high, digits=digits)}), or {gap.deviations:.2f} standard deviations."
    )


def _about_aucs(finding: Finding) -> Iterator[Summary]:
    if finding.aucs and finding.aucs.gap.low > 0:
        aucs = {group: auc.value for group, auc in finding.aucs.groups.items() if auc.value >= 0}
        worse, *_, better = sorted(aucs, key=lambda group: aucs[group])
        value, low, high = finding.aucs.gap.value, finding.aucs.gap.low, finding.aucs.gap.high
        text = (
            f"The scores rank the rows of {worse!r} worse than those of {better!r}: their AUC is lower by {value:.2f} "
            f"(95% interval {span(low, high)})."
        )
        yield Summary(text, "auc_gap", value, low, high, worse, clear=True)


def _gap(value: float, low: float, high: float, p: float) -> str:
    """The test can show a gap whose interval, which is more cautious, still holds 0. Then p says how sure it is."""
    interval = [f"95% interval {span(low, high)}"] if low > 0 or not p < ALPHA else []
    return ", ".join([f"a gap of {value:.2f}", *interval, *([_p(p)] if p < ALPHA else [])])


def _room(high: float) -> str:
    return f"up to {high:.2f}" if high < 1 else "any amount, since rows are too few"


def _p(p: float) -> str:
    return "p < 0.001" if p < 0.00095 else f"p = {p_value(max(p, 0.001))}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.995 < share < 1 else f"{share:.0%}"


def _percents(low: float, high: float) -> str:
    return f"{_percent(low)} or more" if math.isnan(high) else f"{_percent(low)} to {_percent(high)}"
