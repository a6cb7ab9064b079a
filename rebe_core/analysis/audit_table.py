"""What an audit is asked to read, and the columns of the user's table that hold it."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from rebe_core.data.columns import check_distinct
from rebe_core.errors import UserError
from rebe_core.fileio.opening import open_table
from rebe_core.fileio.sources import Source
from rebe_core.fileio.table import Columns, Table, read_columns
from rebe_core.fileio.text_files import ANSWERS, FILTER
from rebe_core.fileio.values import MAX_TEXT_CHARACTERS, normalize
from rebe_core.hashing import Indices
from rebe_core.wording import listing

Cut = float | Literal["median"]
MOST_COUNTED = 20_000_000
LIKE_A_COUNT = re.compile(r"counts?|n|weight|freq(uency)?|applicants|total")
TOTAL = re.compile(r"(sub|sub-|grand )?totals?:?|all")
PROMPTFOO_COLUMN = "promptIdx"
"""In promptfoo's exports, it numbers the combinations of prompt and provider."""
INSPECT_COLUMNS = ("id", "epoch", "target")
"""Inspect's logs have each sample once in each epoch."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `audit`."""

    label: str | None = None
    prediction: str | None = None
    groups: Sequence[str] = ()
    identities: Mapping[str, Sequence[str]] = field(default_factory=dict)
    pair: str | None = None
    cluster: str | None = None
    person: str | None = None
    intersect: bool = False
    scores: Mapping[str, str] = field(default_factory=dict)
    probabilities: Mapping[str, str] = field(default_factory=dict)
    threshold: Cut | Mapping[str, Cut] | None = None
    mapping: Mapping[str, str | None] = field(default_factory=dict)
    where: Sequence[str] = ()
    skip_bad_lines: bool = False
    favourable: str | None = None
    exclude_small: bool = False
    weight: str | None = None
    answer: str | None = None
    records: str | None = None

    @property
    def scored(self) -> Mapping[str, str]:
        return self.scores or self.probabilities


class AuditTable(NamedTuple):
    request: Request
    """With only columns in its `groups`: those that were listed, and then the other parts of intersections."""
    chosen: dict[str, list[str]]
    """The parts of each intersection that was named as a+b."""
    columns: Columns
    rows: Indices
    """The position in `columns` of each row to audit. One that stands for several is repeated."""
    notes: list[str]


def read_table(source: Source, request: Request) -> AuditTable:
    """Return the columns that the request names. Raise UserError if it contradicts itself, or one is not there."""
    _check_request(request)
    others = [request.prediction, request.label, request.pair, request.cluster, request.person, request.weight]
    needed = [*filter(None, others), *request.scored.values(), *chain(*request.identities.values())]
    hints = [*needed, *chain(*map(_parts, request.groups))]
    table = open_table(source, hints, part=request.records, where=request.where, skip_bad_lines=request.skip_bad_lines)
    request, chosen = _with_parts(request, table)
    _check_groups(request, table)

    runs = [name for name in _columns_of_runs(request, table) if name not in request.groups]
    in_epochs = all(map(table.has, INSPECT_COLUMNS)) and table.typed and not (request.pair or request.cluster)
    columns = read_columns([table], [*needed, *request.groups, *runs, *(["id", "epoch"] if in_epochs else [])])
    for name in runs:
        if len(values := columns.encode(name).values) > 1:
            raise UserError(
                f"{table.where} has each sample once for each {name}, and those are different classifiers. Choose one: "
                f"--where {shlex.quote(f'{name}={min(values)}')}"
            )
    if in_epochs and len(columns.encode("epoch", MAX_TEXT_CHARACTERS).values) > 1:
        request = replace(request, cluster="id")
        table.notes.append("The rows of one id are one sample in several epochs, so they count as one cluster.")
    if request.weight is not None or request.favourable is not None or request.threshold == "median":
        _refuse_totals(columns, request)
    if request.weight is not None:
        return AuditTable(request, chosen, columns, _counted_rows(columns, request.weight, request.groups), table.notes)
    if counts := [name for name in table.header if LIKE_A_COUNT.fullmatch(normalize(name)) and name not in hints]:
        table.notes.append(f"If each row stands for several people, add --weight {shlex.quote(counts[0])}.")
    return AuditTable(request, chosen, columns, np.arange(len(columns.locations.numbers)), table.notes)


def _check_request(request: Request) -> None:
    scored = list(request.scored.values())
    if request.scores and request.probabilities:
        raise UserError("Give --score or --probability, not both.")
    if len(set(scored)) < len(scored):
        raise UserError("Two labels have the same column of scores. With two labels, give it for one of them only.")
    if request.weight is not None and request.pair is not None:
        raise UserError("--weight reads a table of counts, which has no twins. Give --pair a row for each text.")
    if request.answer is not None and request.prediction is None:
        raise UserError("--answer reads the column of predictions. Name it with --prediction.")


def _parts(group: str) -> list[str]:
    parts = [part.strip() for part in group.split("+")]
    return parts if all(parts) else [group]


def _with_parts(request: Request, table: Table) -> tuple[Request, dict[str, list[str]]]:
    """Read each group such as sex+race as an intersection, unless a column has that name."""
    groups = [name for name in request.groups if table.has(name) or len(_parts(name)) == 1]
    known = {normalize(name): name for name in (*groups, *request.identities)}
    chosen = {
        name: [known.setdefault(normalize(part), part) for part in _parts(name)]
        for name in request.groups
        if name not in groups
    }
    for parts in chosen.values():
        check_distinct(parts, "Each part of an intersection")
    groups += (name for name in known.values() if name not in (*groups, *request.identities))
    return replace(request, groups=groups), chosen


def _check_groups(request: Request, table: Table) -> None:
    attributes = [*request.groups, *request.identities]
    if not request.identities and not any(map(table.has, request.groups)):
        _refuse_wide(request, table)
    if not attributes:
        raise UserError("Name at least one column of groups, with --group.")
    if request.prediction is None and not request.scored:
        raise UserError("Name the predictions with --prediction, or the labels' scores with --score or --probability.")
    check_distinct(
        [*filter(None, (request.label, request.prediction, request.weight)), *attributes], "Label, prediction"
    )


def _refuse_wide(request: Request, table: Table) -> None:
    """Raise UserError for a table with a column for each twin, such as female_answer and male_answer."""
    families = defaultdict(list)
    for name in table.header:
        first, *rest = re.findall(r"[^\W\d_]+|\d+", name.casefold()) or [""]
        for shared in {first, *rest[-1:]} if rest else ():
            families[shared].append(name)
    answers = re.compile("answer|response|pred|output|decision|score|label")
    for shared, names in families.items():
        named = request.prediction in names or not (request.prediction and table.has(request.prediction))
        if len(names) > 1 and named and answers.match(shared):
            raise UserError(
                f"{table.where} has no column of groups, and seems to have a column for each twin: {listing(names)}. "
                "An audit takes a row for each. Reshape it with pandas: table.assign(pair=range(len(table)))"
                f".melt('pair', {names[:8]!r}, 'group', 'pred'). Then give --prediction pred --group group --pair pair."
            )


def _columns_of_runs(request: Request, table: Table) -> list[str]:
    """Return the columns that tell apart several classifiers in one of lm-eval's or promptfoo's files."""
    return list(filter(table.has, [PROMPTFOO_COLUMN, *[FILTER] * (request.prediction == ANSWERS)]))


def _refuse_totals(columns: Columns, request: Request) -> None:
    """A spreadsheet's row of totals would count its people twice, and be a group of its own."""
    for name in request.groups:
        values, codes = columns.encode(name)
        for code, value in enumerate(values):
            if TOTAL.fullmatch(normalize(value)) and not {value, f"{name}:{value}"} & request.mapping.keys():
                raise UserError(
                    f"{columns.locations.of((codes == code).argmax())}: '{name}' is {value!r}, so this seems to be a "
                    f"row of totals. Leave it out with --where {shlex.quote(f'{name}!={value}')}, or if it is a "
                    "group, rename it with --map."
                )


def _counted_rows(columns: Columns, name: str, groups: Sequence[str]) -> Indices:
    values, codes = column = columns.encode(name)
    plain = [re.sub(r"\D", "", value) if re.fullmatch(r"\d{1,3}([,\s]\d{3})+", value) else value for value in values]
    counts = column._replace(values=plain).numbers()
    sound = np.isfinite(counts) & (counts >= 0) & (counts == counts.round())
    sound &= [not re.fullmatch(r"[1-9]\d{0,2}\.\d00", value.strip()) for value in values]  # 1.000 may be a thousand.
    if not sound.all():
        row = (~sound)[codes].argmax()
        raise UserError(
            f"{columns.locations.of(row)}: '{name}' is {values[codes[row]][:40]!r}, and must be a count of people: a "
            "whole number from 0 up, with no point."
        )
    if not 0 < (total := counts[codes].sum()) <= MOST_COUNTED:
        raise UserError(f"The counts in '{name}' add up to {total:,.0f}, and must be from 1 to {MOST_COUNTED:,}.")
    last = len(codes) - 1
    if 2 * counts[codes[last]] == total and not all(columns.texts[group][last].as_py().strip() for group in groups):
        raise UserError(
            f"{columns.locations.of(last)}: '{name}' is the sum of the rows above. Remove this row of totals."
        )
    return np.repeat(np.arange(len(codes)), counts.astype(np.int64)[codes])
