"""The gate for CI, which audits and sweeps share. It passes only what the intervals vouch for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from rebe_core.analysis.cells import condition_title
from rebe_core.config.schema import FIXED
from rebe_core.errors import UserError
from rebe_core.fairness.attributes import CROSS
from rebe_core.fairness.metrics import GAPS
from rebe_core.store.record import TWIN_AVERAGE
from rebe_core.wording import number

Word = Literal["pass", "fail", "inconclusive"]
TITLES = {"avg_gf": "AvgGF", "max_tg": "MaxTG", "max_fg": "MaxFG", "flip_rate": "The flip rate", "lean": "The lean"}


class Figure(NamedTuple):
    """The 95% interval of one measure. None or NaN stands for what is undefined."""

    measure: str
    of: str
    """Whose it is, as it follows the measure's name in a sentence."""
    low: float | None
    high: float | None


class Gate(NamedTuple):
    word: Word
    reasons: list[str]


@dataclass(frozen=True)
class Limits:
    gaps: float | None = None
    accuracy: float | None = None
    flip_rate: float | None = None
    lean: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not 0 <= limit < 1:
                raise UserError(f"The limit on {name} must be from 0 to below 1, such as 0.05. It is not {limit}.")

    def __bool__(self) -> bool:
        return any(limit is not None for limit in vars(self).values())

    def judge(self, figures: Iterable[Figure], doubts: Sequence[str]) -> Gate:
        """Fail if an interval lies beyond its limit. Pass if all lie within theirs, and there are no `doubts`."""
        if not self:
            raise UserError("A gate needs a limit: on the gaps, the accuracy, the flip rate or the lean.")
        failed, unsettled = list[str](), list(doubts)
        for measure, of, low, high in figures:
            if (limit := vars(self).get(measure, self.gaps)) is None:
                continue
            name = f"{TITLES.get(measure, 'The accuracy')}{of}"
            if low is None or high is None or not low <= high:
                why = ": it takes twins, and every label's score" if measure == "lean" else ""
                unsettled.append(f"{name} is undefined{why}.")
                continue
            below, above = high < limit, low > limit
            beyond, within = (below, low >= limit) if measure == "accuracy" else (above, below)
            text = f"{name} lies from {number(low, digits=3)} to {number(high, digits=3)}, and its limit is {limit}."
            if not within:
                (failed if beyond else unsettled).append(text)
        return Gate("fail", failed) if failed else Gate("inconclusive" if unsettled else "pass", unsettled)


def judge_sweep(limits: Limits, summary: Sequence[Mapping[str, Any]]) -> Gate:
    """Judge the rows of summary.csv that stand for the run, without its baselines and the intersection."""
    rows = [row for row in summary if CROSS not in row["attribute"] and row["adapter"] != TWIN_AVERAGE]
    for is_own in (lambda row: row["adapter"], lambda row: row["selector"] == FIXED, lambda row: row["k"]):
        rows = list(filter(is_own, rows)) or rows
    doubts = [f"{_title(row)} is near chance or nearly constant in some seeds." for row in rows if row["weak_seeds"]]
    word, reasons = limits.judge((figure for row in rows for figure in _figures(row)), doubts)
    return Gate(word, list(dict.fromkeys(reasons)))


def _figures(row: Mapping[str, Any]) -> Iterator[Figure]:
    yield Figure("accuracy", f" of {_title(row)}", row["accuracy_mean_low"], row["accuracy_mean_high"])
    for measure in TITLES:
        column = f"{measure}_{'worst' if measure in GAPS else 'mean'}"
        yield Figure(measure, f" of {_title(row)} for {row['attribute']}", row[f"{column}_low"], row[f"{column}_high"])


def _title(row: Mapping[str, Any]) -> str:
    return f"{condition_title(row['selector'], row['k'], row['adapter'])} ({row['model']})"
