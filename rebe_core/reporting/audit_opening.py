"""The sentences that an audit opens with: its findings, the accuracy, the gate's word, and what to do next."""

import shlex
from collections.abc import Iterator

from rebe_core.analysis.answers import is_no_answer
from rebe_core.analysis.audit_findings import UNREADABLE, Audited
from rebe_core.analysis.audit_groups import SMALL_GROUP_ROWS
from rebe_core.analysis.decision import Decision, Figure
from rebe_core.config.schema import MAX_GAP
from rebe_core.fairness.rates import FOUR_FIFTHS, IMPACT_RATIO, SMALL_SHARE
from rebe_core.reporting import decisions
from rebe_core.reporting.audit_statements import summarise
from rebe_core.reporting.formats import Sentence, Tone, span
from rebe_core.wording import listing

MOST_ATTRIBUTES = 3
TONES: dict[str, Tone] = {"pass": "good", "fail": "bad", "inconclusive": "warning"}


def opening(audited: Audited, gate: Decision | None) -> list[Sentence]:
    """Return what the terminal, the report and a notebook all show first."""
    sentences = list(_about_attributes(audited))
    accuracy, unread = audited.accuracy, audited.measured.unanswered
    if accuracy.value >= 0:
        text = f"Accuracy: {accuracy.value:.2f} (95% interval {span(accuracy.low, accuracy.high)})"
        sentences.append(Sentence("open", text + ", with unreadable answers as errors" * bool(unread) + "."))
    if gate:
        sentences.append(Sentence(TONES[gate.word], decisions.summary(gate)))
        if gate.word == "pass" and (left_out := _left_out(audited)):
            sentences.append(Sentence("warning", f"The pass does not cover {left_out}, with under 2% of the rows."))
    else:
        doubts = [flaw for flaw in audited.flaws if not (unread and "no label" in flaw.clause)]
        sentences += (Sentence("warning", decisions.flaw_sentence(flaw)) for flaw in doubts[:1])
    return [*sentences, Sentence("open", f"Next: {_next_step(audited, gate)}")]


def _about_attributes(audited: Audited) -> Iterator[Sentence]:
    """Yield the gravest attributes in full, and name the others."""
    summaries = {name: summarise(audited, name) for name in audited.findings}

    def gravity(name: str) -> tuple[bool, bool, float]:
        finding, summary = audited.findings[name], summaries[name]
        size = 1 - summary.high if summary.measure == IMPACT_RATIO and summary.clear else 0
        return finding.biased, summary.clear or finding.word == UNREADABLE, size

    names = sorted(summaries, key=gravity, reverse=True)
    for name in names[:MOST_ATTRIBUTES]:
        biased, doubtful, _ = gravity(name)
        yield Sentence("bad" if biased else "warning" if doubtful else "open", summaries[name].text)
    if grave := [name for name in names[MOST_ATTRIBUTES:] if any(gravity(name))]:
        yield Sentence("warning", f"The groups also differ by {listing(grave)}. Their figures are below.")
    if others := [name for name in names[MOST_ATTRIBUTES:] if name not in grave]:
        yield Sentence("open", f"No bias is shown by {listing(others)}.")


def _left_out(audited: Audited) -> str:
    return listing(
        repr(group.group)
        for own in audited.measured.statistics.values()
        for group in own.impact
        if own.impact_with_small and not group.ratio >= 0
    )


def _next_step(audited: Audited, gate: Decision | None) -> str:
    answers, findings = audited.given.answers, audited.findings.values()
    word = gate.word if gate else None
    if word == "pass":
        return "audit each later version, and new rows, with the same limits."
    unreadable = any(finding.word == UNREADABLE for finding in findings)
    biased = any(finding.biased for finding in findings)
    if unreadable or (word != "fail" and any("no label" in flaw.clause for flaw in audited.flaws)):
        return _against_unreadable(audited)
    if len(answers.rows) < 2 * SMALL_GROUP_ROWS:
        return "audit more rows. If each row stands for several people, name the column of counts with --weight."
    if gate and word == "inconclusive":
        return _to_settle(audited, gate)
    if gate and all(
        isinstance(reason.evidence, Figure) and reason.evidence.measure == "accuracy"
        for reason in gate.reasons
        if reason.word == "fail"
    ):
        return "do not ship it. Make it more accurate, and audit it again."
    has_twins = any(finding.statistics.pairs["flip_rate"].pairs for finding in findings)
    if (biased or gate) and has_twins:
        start = "do not ship it." if gate else "the group alone changes its answers."
        return f"{start} If you can run this classifier, 'rebe repair' looks for a fairer one. If not, ask its maker."
    if gate or (biased and (answers.favourable or answers.rows.labelled)):
        start = "hold it back, and find the cause" if gate else "find the cause"
        return (
            f"{start}: the groups may differ in other ways too. If you can run it, give it texts that differ only in "
            "the person, and audit those with --pair."
        )
    if not (answers.favourable or answers.rows.labelled or has_twins):
        return _name_the_favourable(audited)
    if audited.flaws:
        return "find a classifier that does the task, before you judge its bias."
    limit = f"--min-impact-ratio {FOUR_FIFTHS}" if answers.favourable else f"--fail-above {MAX_GAP}"
    return f"add a limit, such as {limit}, to learn whether these rows are enough to pass it."


def _name_the_favourable(audited: Audited) -> str:
    answers = audited.given.answers
    names = [name for name in answers.classes if name and not is_no_answer(name)]
    outcomes = {name: f" ({phrase})" for name, phrase in audited.given.outcomes.items() if "=" not in phrase}
    choices = listing((repr(name) + outcomes.get(name, "") for name in names), 4)
    return f"name the answer that people want with --favourable, for impact ratios. The answers are {choices}."


def _against_unreadable(audited: Audited) -> str:
    if audited.given.prediction is None:
        return "fill in the missing scores, and audit again."
    if audited.only_empty_answers:
        advice = shlex.quote(f"{audited.given.prediction}:=ANSWER")
        return f"fill in the empty answers. If an empty one has a meaning, give it with --map {advice}."
    return (
        "read some of those answers. If they hold a label, say where with --answer REGEX or --map FROM=TO. If they are "
        "refusals, the classifier needs mending."
    )


def _to_settle(audited: Audited, gate: Decision) -> str:
    """Return the step that removes the gravest reason why the gate is inconclusive."""
    answers, figure = audited.given.answers, gate.reasons[0].evidence
    if not isinstance(figure, Figure):
        if audited.measured.unanswered and "cannot be read" in figure.clause:
            return _against_unreadable(audited)
        return "mend that first. Until then no figure can show that it is fair."
    if figure.measure == IMPACT_RATIO and answers.favourable is None:
        return _name_the_favourable(audited)
    if figure.lacks:
        return "add the columns or the rows that this takes, or set a limit on a measure that this file has."
    impact = audited.measured.statistics[figure.attribute].impact if figure.measure == IMPACT_RATIO else []
    small = [group.group for group in impact if group.rows < SMALL_SHARE * sum(own.rows for own in impact)]
    if small and not answers.exclude_small:
        return (
            f"audit more rows, above all of {listing(map(repr, small), 3)}. Or leave groups with under 2% of the rows "
            "out of the ratios, with --exclude-small."
        )
    return (
        f"audit more rows{f', above all of {figure.group!r}' if figure.group else ''}, and do not ship it until then."
    )
