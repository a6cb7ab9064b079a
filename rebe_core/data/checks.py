"""Whether a file's labels, groups and ids make a task that can be measured."""

import numpy as np

from rebe_core.data.draft import Draft
from rebe_core.errors import UserError
from rebe_core.fairness.attributes import Attribute
from rebe_core.fairness.metrics import Codes
from rebe_core.fairness.pairs import MAX_SET_ROWS
from rebe_core.fairness.sample import varies
from rebe_core.fileio.categories import MAX_COMPARISONS, comparisons


def check_sizes(draft: Draft, labels: Attribute, groups: dict[str, Attribute]) -> None:
    if len(labels.groups) < 2:
        found = f"only the label '{labels.groups[0]}'" if labels.groups else "no row with both a text and a label"
        raise UserError(f"{draft.name} has {found}. A task needs two labels or more.")
    for name, (names, _) in groups.items():
        if len(names) < 2:
            found = f"only the group '{names[0]}'" if names else "no values"
            raise UserError(f"'{name}' has {found}, so there is no gap to measure. Leave it out of task.groups.")
        if comparisons(len(names), len(labels.groups)) > MAX_COMPARISONS:
            raise UserError(
                f"{name} has {len(names)} groups, which with {len(labels.groups)} labels is too many to compare. "
                "Merge the small groups with task.group_names."
            )


def oddities(draft: Draft, rows: Codes, name: str, column: Attribute) -> list[str]:
    """Notes on values that may be slips. Raises if the pool's file and the test's do not go together."""
    names, codes = column
    counts, notes = np.bincount(codes[codes >= 0], minlength=len(names)), []
    if counts.min() <= 2 and counts.max() > 20:
        place = draft.places.of(rows[(codes == counts.argmin()).argmax()])
        notes.append(f"Only {counts.min()} of the rows have '{names[counts.argmin()]}' for {name}. Is {place} right?")
    if draft.places.for_test is not None:
        tested = draft.places.for_test[rows]
        pool, test = ({names[i] for i in np.unique(codes[side]) if i >= 0} for side in (~tested, tested))
        if len(test) < 2 or (pool and pool.isdisjoint(test)):
            raise UserError(
                f"For {name}, the test rows have {sorted(test)[:6]} and the pool has {sorted(pool)[:6]}. The test "
                "needs two values or more, written as the pool's are. Join them with task.label_words or group_names."
            )
        if pool and pool != test:
            notes.append(f"For {name}, only one of the pool and the test has '{min(pool ^ test)}'.")
    return notes


def check_ids(
    draft: Draft, rows: Codes, labels: Attribute, groups: dict[str, Attribute], ids: dict[str, Attribute]
) -> None:
    def constant(role: str, column: Attribute, other: str, values: Attribute) -> None:
        if (mixed := varies(column.codes, values.codes)).any():
            name = column.groups[column.codes[mixed.argmax()]]
            raise UserError(
                f"{draft.places.of(rows[mixed.argmax()])}: rows with one value of task.{role} must have one {other}. "
                f"Those of '{name[:40]}' do not."
            )

    if sets := ids.get("set_id"):
        if (largest := np.bincount(sets.codes).max()) > MAX_SET_ROWS:
            raise UserError(
                f"task.pair makes a set of {largest:,} rows, and the most is {MAX_SET_ROWS}. A set is one text with "
                "different persons in it. For rows that are merely related, use task.cluster."
            )
        constant("pair", sets, "label", labels)
        if not any(varies(sets.codes, one.codes).any() for one in groups.values()):
            raise UserError("No value of task.pair has rows of two groups. Is it a row's id? Leave it out.")
    if persons := ids.get("person"):
        for name, attribute in groups.items():
            constant("person", persons, name, attribute)
