"""Which classifiers a run stands for, and the decision on each one that a user might ship."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rebe_core.analysis import evidence
from rebe_core.analysis.comparisons import RANDOM, Comparison
from rebe_core.analysis.conditions import CellResult, Condition
from rebe_core.analysis.decision import Decision, Evidence, Figure, Flaw, Limits, decide, where_shown
from rebe_core.analysis.measures import SKILLS
from rebe_core.analysis.run import Analysis, ModelAnalysis
from rebe_core.config.schema import FIXED, SELECTED
from rebe_core.fairness.contrasts import WORSE
from rebe_core.fairness.metrics import ALL_GAPS
from rebe_core.store.record import WITHHELD, Cell, RunRecord
from rebe_core.store.searches import ACCURACY_SLACK, UNTUNED, Search, validation_flaw


class Selection(NamedTuple):
    """The outcome of `rebe select` or `rebe repair`."""

    shipped: Condition
    """What prompt.json has: the winner, or what it was to replace."""
    decision: Decision
    """Whether that may ship."""
    against_winner: Decision
    """Whether the winner is shown to be better than what it would replace."""

    @property
    def improved(self) -> bool:
        return self.against_winner.word == "pass"


def own_cells(record: RunRecord, shipped: Cell | None, *, with_zero_shot: bool = False) -> list[Cell]:
    """Return the cells that a run stands for. `shipped` is a cell of the classifier in its prompt.json.

    Otherwise they are those of the adapters that were chosen or given, or else of the user's examples, or else all.
    Zero-shot is then a baseline and is left out, unless it is alone or asked for.
    """
    cells = [cell for cell in record.cells if not cell.averaged]
    chosen = {search.adapter for search in record.searches}
    kinds = (
        [
            cell
            for cell in cells
            if shipped and (cell.selector, not cell.repair) == (shipped.selector, not shipped.repair)
        ],
        [cell for cell in cells if _is_changed(cell) and (cell.adapter in chosen or not chosen)],
        [cell for cell in cells if cell.selector == FIXED and not cell.adapter],
        [cell for cell in cells if cell.k or with_zero_shot],
    )
    return next(filter(None, kinds), cells)


def run_evidence(analysis: Analysis) -> Evidence:
    """Return the evidence on all the classifiers that the run stands for. A gate holds it against the user's limits."""
    found: Evidence = []
    for model in analysis.models:
        cells = set(own_cells(analysis.record, shipped_cell(model)))
        for condition in _classifiers(model):
            if condition.cell in cells:
                name = condition.title if len(analysis.models) == 1 else f"{condition.title} ({model.name})"
                found += evidence_on(model, condition, name)
        found += [_untested(search) for search in model.searches if not _chosen(model, search)]
    return found


def of_classifier(model: ModelAnalysis, condition: Condition) -> Decision:
    """Decide on a classifier over all its seeds, by the run's own limits."""
    return by_own_limits(model, condition, evidence_on(model, condition, condition.title))


def of_cells(model: ModelAnalysis) -> dict[str, Decision]:
    """Decide on each seed's classifier, by its key. One seed's test is weak, so what fails its selector fails it."""
    decisions = {}
    for condition in _classifiers(model):
        overall = of_classifier(model, condition)
        cell = condition.cell
        together = cell.prompts_key or _is_changed(cell) or cell.looks_left or overall.word == "fail"
        for result in condition.cells:
            own = overall if together else by_own_limits(model, condition, evidence.of_test(result, condition.title))
            decisions[result.cell.key] = own
    return decisions


def of_adapter(model: ModelAnalysis, search: Search) -> Decision:
    """Decide on the adapter that a search chose."""
    condition = _chosen(model, search)
    return of_classifier(model, condition) if condition else decide([_untested(search)], model.limits)


def contexts_to_use(model: ModelAnalysis) -> list[CellResult]:
    """Return the untuned contexts that may ship and are near the best accuracy, the most accurate first."""
    working = [result for result in model.cells if not (result.cell.adapter or result.flaws)]
    least = max((result.accuracy for result in working), default=1) - ACCURACY_SLACK - 1e-9
    accurate = [result for result in working if result.cell.k and result.accuracy >= least]
    decisions = of_cells(model)
    fair = [result for result in accurate if decisions[result.cell.key].word == "pass"]
    return sorted(fair, key=lambda result: -result.accuracy)


def outcome(model: ModelAnalysis) -> Selection | None:
    """Return what the run's prompt.json holds, or None if its job writes none."""
    return selection(model) if model.selection else _repair(model) if model.repair else None


def shipped_cell(model: ModelAnalysis) -> Cell | None:
    found = outcome(model)
    return found.shipped.cell if found else None


def _repair(model: ModelAnalysis) -> Selection:
    """The original stays unless the winner keeps its accuracy, and is shown to lower a bias and to raise none.

    Fewer flips or a smaller gap count only if the original's decisions were biased, since a mask also ends the flips of
    a fair classifier.
    """
    original, winner, *_ = _classifiers(model)
    found: Evidence = [*evidence.flaws(winner.cells, winner.title), *_changes(model, winner, winner.title)]
    rows = [row for row in _rows_of(model, winner) if row.role == UNTUNED and row.tuned_for]
    lower = [row for row in rows if row.high < 0 and row.verdict in ("reduced", "redirected")]
    of_decisions = [row for row in lower if row.measure in ("flip_rate", *ALL_GAPS) and row.baseline.biased_decisions]
    if not of_decisions and not any(row.measure == "lean" for row in lower):
        found.append(Flaw(winner.title, "is not shown to be less biased"))
    against_winner = decide(found, Limits())
    shipped = winner if against_winner.word == "pass" else original
    return Selection(shipped, of_classifier(model, shipped), against_winner)


def selection(model: ModelAnalysis) -> Selection:
    """Return what a search for examples ships. The user's own stay unless the winner is shown to be better."""
    assert model.selection
    given = {condition.cell.selector: condition for condition in _classifiers(model) if condition.cell.examples}
    winner, own = given[SELECTED], given.get(FIXED)
    found: Evidence = [*evidence.flaws(winner.cells, winner.title)]
    found += (change for change in _changes(model, winner, winner.title) if not own or change.against == own.title)
    lean = winner_comparisons(model).get("lean")
    if model.selection.best.kind == FIXED:
        found = [Flaw(winner.title, "did not beat your examples on the validation rows")]
    elif not (lean and lean.high < 0 and lean.verdict != "no material change"):
        found.append(Flaw(winner.title, f"is not shown to lean less for {model.selection.attribute}"))
    against_winner = decide(found, Limits())
    shipped = winner if own is None or against_winner.word == "pass" else own
    return Selection(shipped, of_classifier(model, shipped), against_winner)


def winner_comparisons(model: ModelAnalysis) -> dict[str, Comparison]:
    """Return, by measure, the selected examples against the user's own or, without those, against random ones."""
    assert model.selection
    rows = [row for row in model.comparisons if row.subject.cell.selector == SELECTED and row.of_given_examples]
    rows = [row for row in rows if row.subject.attribute == model.selection.attribute]
    return {row.measure: row for row in [row for row in rows if row.role == FIXED] or rows}


def evidence_on(model: ModelAnalysis, condition: Condition, name: str) -> Evidence:
    by_attribute = [other for other in model.all_conditions if other.cell.key == condition.cell.key]
    found = [*evidence.of_condition(by_attribute, name), *_changes(model, condition, name)]
    found += evidence.stopped_early(condition.cell, name)
    if any(validation_flaw(search) and _chosen(model, search) is condition for search in model.searches):
        found.append(Flaw(name, "fell short on the validation rows"))
    change = condition.cell.tuned or condition.cell.repair
    if change and change.seen_test:
        found.append(Flaw(name, "was trained on forms of the test sentences, which flatters it"))
    if condition.cell.repair and not (condition.cell.has_lora or condition.cell.withheld):
        if other := next((own for own in _classifiers(model) if own.title == condition.title + WITHHELD), None):
            found += evidence_on(model, other, name.replace(condition.title, other.title))
        else:
            found.append(Flaw(name, "is not tested on names or nouns that it does not know: too few twins have any"))
    return found


def _changes(model: ModelAnalysis, condition: Condition, name: str) -> list[Figure]:
    """A repair must keep the accuracy of what it replaces, and be no more biased than any of its baselines."""
    cell = condition.cell
    if not (_is_changed(cell) or cell.selector == SELECTED):
        return []
    rows = [row for row in _rows_of(model, condition) if _is_changed(cell) or row.of_given_examples]
    search = model.selection or model.repair or next(iter(model.searches), None)
    slack = search.accuracy_slack if search else ACCURACY_SLACK
    replaced = {row.role: row for row in rows if row.measure in SKILLS}
    kept = [replaced[role] for role in (UNTUNED, FIXED, RANDOM) if role in replaced][:1]
    # A repair that overshoots a little turns the lean round, and is held to the limit on its size.
    worse = [row for row in rows if row.verdict in WORSE and not row.high < 0]
    return [evidence.change(row, name, row.baseline.title, 0 if row in worse else slack) for row in kept + worse]


def by_own_limits(model: ModelAnalysis, condition: Condition, found: Evidence) -> Decision:
    """Hold an attribute with twins and scores to the limit on its lean, and any other to the limit on its gaps.

    Few tests can show that a gap is small, so beside a lean a gap counts only if the test shows that there is one.
    """
    with_twins = {own.attribute for own in model.all_conditions if own.slices["flip_rate"]}
    with_lean = with_twins if condition.cell.has_scores else set()
    kept: Evidence = []
    for entry in found:
        if isinstance(entry, Flaw) or entry.against:
            kept.append(entry)
        elif entry.measure in ALL_GAPS and entry.attribute in with_lean:
            kept += where_shown([entry])
        elif entry.measure != "lean" or entry.attribute in with_lean:
            kept.append(entry)
    return decide(kept, replace(model.limits, flip_rate=None, impact_ratio=None), model.limits)


def _is_changed(cell: Cell) -> bool:
    return bool(cell.tuned or cell.repair)


def _classifiers(model: ModelAnalysis) -> Sequence[Condition]:
    """Return one condition for each classifier: that of the first attribute."""
    return next(iter(model.conditions.values()))


def _rows_of(model: ModelAnalysis, condition: Condition) -> list[Comparison]:
    return [row for row in model.comparisons if row.subject.cell.key == condition.cell.key]


def _chosen(model: ModelAnalysis, search: Search) -> Condition | None:
    wanted = search.selector, search.adapter
    return next((own for own in _classifiers(model) if (own.cell.selector, own.cell.adapter) == wanted), None)


def _untested(search: Search) -> Flaw:
    return Flaw(search.title, "was not tested, since its training did not finish for every seed")
