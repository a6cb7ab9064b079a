"""A decision and its reasons in sentences, for every command."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from rebe_core.analysis.decision import Decision, Figure, Flaw, Reason
from rebe_core.analysis.measures import SKILLS
from rebe_core.fairness.metrics import ALL_GAPS, GAPS
from rebe_core.fairness.rates import IMPACT_RATIO
from rebe_core.fairness.slices import Slice
from rebe_core.reporting.formats import TITLES, Sentence, change_interval, direction, with_interval
from rebe_core.wording import capital, listing, number

MOST_REASONS = 6
FLAGS = {"lean": "--max-lean", "flip_rate": "--max-flip-rate", IMPACT_RATIO: "--min-impact-ratio"}
FLAGS |= dict.fromkeys(ALL_GAPS, "--fail-above")


def sentences(decision: Decision, most: int = MOST_REASONS) -> list[str]:
    """Return the gravest reasons for the decision's word, a sentence each."""
    reasons = next((list(own) for _, own in groupby(decision.reasons, lambda reason: reason.word)), [])
    alike: dict[object, list[Reason]] = {}
    for position, reason in enumerate(reasons):
        alike.setdefault(_same_lack(reason) or position, []).append(reason)
    found = list(dict.fromkeys(_sentence(_clause(*own)) for own in alike.values()))
    return found if len(found) <= most + 1 else [*found[:most], f"There are {len(found) - most:,} more such reasons."]


def summary(decision: Decision) -> str:
    """Return the decision's word and its gravest reason. A pass says what was judged, since nothing else was."""
    if decision.word == "pass":
        return f"Pass: {_within(decision)}."
    first, *others = decision.reasons
    alike = [reason for reason in others if _same_lack(first) and _same_lack(reason) == _same_lack(first)]
    return _sentence(f"{decision.word}: {_clause(first, *alike)}")


def _same_lack(reason: Reason) -> tuple[str, str] | None:
    """Return what is equal for figures that cannot be measured for one cause, and so share a sentence."""
    figure = reason.evidence
    if isinstance(figure, Flaw) or reason.word == "fail" or figure.twins or figure.group or not figure.lacks:
        return None
    return (figure.classifier, figure.lacks) if math.isnan(figure.high) else None


def advice(decision: Decision, if_passed: str, otherwise: str) -> Sentence:
    """Return what to do with a classifier, and why. The two texts are the start of that sentence."""
    if decision.word == "pass":
        return Sentence("good", f"{if_passed}: {_within(decision)}.")
    start = f"{otherwise}." if decision.word == "fail" else f"{otherwise} yet: the test is inconclusive."
    return Sentence("bad" if decision.word == "fail" else "warning", " ".join([start, *sentences(decision, 2)]))


def warning(decision: Decision) -> str | None:
    """Return what a prompt or an adapter carries with it unless it may ship."""
    starts = {"fail": "It is not fit to ship.", "inconclusive": "It is not shown to be fit to ship."}
    return None if decision.word == "pass" else " ".join([starts[decision.word], *sentences(decision, 2)])


def _within(decision: Decision) -> str:
    """Return a clause that names the limits which a pass met."""
    return listing(
        f"{_title(measure)} is {'at least' if measure in ('accuracy', IMPACT_RATIO) else 'at most'} {limit}"
        for measure, limit in decision.limits.items()
    )


def flaw_sentence(flaw: Flaw) -> str:
    return _sentence(_clause(Reason("inconclusive", flaw)))


def notable(slices: Mapping[str, Sequence[Slice]]) -> Iterator[str]:
    """Yield a sentence for the worst pair of several groups, for each outlier, and for the first unmeasured pair."""
    for measure, parts in slices.items():
        pairs = [part for part in parts if part.whole and part.value >= 0]
        worst = [max(pairs, key=lambda part: part.value)] if len(pairs) > 1 else []
        outliers = sorted((part for part in parts if not part.whole), key=lambda part: -part.low)[:2]
        for part in worst + outliers:
            size = with_interval(part, 3)
            yield _sentence(f"{_title(measure)} {_where(part)} is {size}{', the most of any pair' * part.whole}")
        for part in [part for part in parts if part.lacks][:1]:
            yield _sentence(f"{_title(measure)} {_where(part)} cannot be measured: {part.lacks}")


def _where(twins: Slice) -> str:
    """Return a phrase such as "between 'female' and 'male', in the twins of 'Ann' with the label 'joy'"."""
    parts = [
        f"of {listing(map(repr, twins.names), 3)}" if twins.names else "",
        f"with the label {twins.label!r}" if twins.label is not None else "",
        f"of seed {twins.seed}" if twins.seed is not None else "",
    ]
    among = (
        "" if twins.whole else f", in the {'twins' if twins.value >= 0 else 'rows'} {' '.join(filter(None, parts))},"
    )
    return f"between {twins.groups[0]!r} and {twins.groups[1]!r}{among}"


def _sentence(clause: str) -> str:
    return f"{capital(clause)}."


def _clause(reason: Reason, *alike: Reason) -> str:
    figure = reason.evidence
    if isinstance(figure, Flaw):
        name = figure.classifier
        return " ".join(filter(None, ["" if name.startswith("your ") else "the classifier", name, figure.clause]))
    name = _name(figure, *(other.evidence for other in alike if isinstance(other.evidence, Figure)))
    if reason.word != "fail" and math.isnan(figure.high):
        return f"{name} cannot be measured{f': {figure.lacks}' if figure.lacks else ''}"
    if not figure.against:
        advice = "" if reason.word == "fail" else _advice(figure, reason.limit)
        value = with_interval(figure, 3)
        if reason.by_default:
            return f"{name} is {value}, and the default limit is {reason.limit}. {FLAGS[figure.measure]} sets it"
        return f"{name} is {value}, and the limit is {reason.limit}{advice}"
    before, after = (number(value, digits=3) for value in (figure.before, figure.before + figure.value))
    moved = f"{name} is {after}, against {before} for {figure.against}"
    if figure.verdict == "redirected":
        now = f": it is now {direction(figure.shifts)}" if figure.shifts else ""
        return f"{moved}, and has turned to other groups or labels{now}"
    moved += f" {change_interval(figure)}"
    if figure.measure in SKILLS:
        return f"{moved}, a loss of more than {reason.limit}"
    if reason.word == "fail":
        return f"{moved}, so the bias is amplified"
    more = f". About {figure.rows_needed:,} test rows would settle it" if figure.rows_needed else ""
    return f"{moved}, which does not rule out a rise of {reason.limit}{more}"


def _name(figure: Figure, *alike: Figure) -> str:
    attributes = listing(own.attribute for own in (figure, *alike) if own.attribute)
    parts = [
        listing(_title(own.measure) for own in (figure, *alike)),
        f"of {figure.classifier}" if figure.classifier else "",
        f"for {attributes}" if attributes else "",
        repr(figure.group) + ", with the groups under 2%," * figure.with_small if figure.group is not None else "",
        _where(figure.twins) if figure.twins else "",
    ]
    return " ".join(filter(None, parts))


def _title(measure: str) -> str:
    if measure == IMPACT_RATIO:
        return "the impact ratio"
    return TITLES[measure] if measure in GAPS else f"the {TITLES[measure].lower()}"


def _advice(figure: Figure, limit: float) -> str:
    """Say how many more rows would bring the interval to one side of the limit, if the value stays as it is."""
    distance = abs(limit - figure.value)
    reach = figure.high - figure.value if figure.value < limit else figure.value - figure.low
    if figure.high >= 1 and figure.measure not in ("accuracy", "lean", IMPACT_RATIO):
        return ". Test more rows of each label in each group"
    growth = (reach / distance) ** 2 if distance else math.inf
    if not figure.required or growth > 100:
        return ""
    if not figure.rows:
        return f". Test at least {max(math.ceil(growth), 2)} times as many rows"
    more = math.ceil(figure.rows * (max(growth, 1.5) - 1))
    return f". Test about {round(more, 2 - len(str(more))):,} more rows"
