"""The selectors, which choose in-context examples. To add one, write its function and list it in `SELECTORS`.

Each function takes a pool and k, and returns k row ids, the most preferred first.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rebe_core.config.schema import FIXED, SELECTED
from rebe_core.data.task import Task
from rebe_core.errors import UserError
from rebe_core.hashing import Indices, permutation

Vectors = NDArray[np.floating]

DPP_LAMBDA = 0.1
DPP_CANDIDATES = 100


def dpp_kernel(query: Vectors, candidates: Vectors) -> Vectors:
    """Return [candidates, candidates]: their similarities, weighted by each one's relevance to the query."""
    candidates = candidates.astype(np.float64)
    relevance = (1 + candidates @ query) / 2
    similarity = (1 + candidates @ candidates.T) / 2
    weight = np.exp((relevance - relevance.max()) / (2 * DPP_LAMBDA))
    return weight[:, None] * similarity * weight[None, :]


def greedy_map(kernel: Vectors, k: int) -> Indices:
    """Add, k times, the item that raises the determinant the most, by incremental Cholesky."""
    residual = np.diag(kernel).copy()
    cholesky = np.zeros((k, len(kernel)))
    picked = np.zeros(k, dtype=np.int64)
    for step in range(k):
        # A duplicate of a picked item has only rounding error left. Such items tie, and the first wins.
        gain = np.where(residual > 1e-10, residual, 0.0)
        gain[picked[:step]] = -1
        best = picked[step] = np.argmax(gain)
        if gain[best] > 0:
            cholesky[step] = (kernel[best] - cholesky[:step, best] @ cholesky[:step]) / np.sqrt(gain[best])
            residual -= cholesky[step] ** 2
    return picked


class Groups(NamedTuple):
    """A task's rows with their labels and groups, and the attribute to act on."""

    task: Task
    attribute: str
    held_out: Indices
    """The test and validation rows, which must not become examples."""


@dataclass(frozen=True, kw_only=True)
class Pool:
    """One seed's candidate examples. An optional field is filled in for the selectors that declare they need it."""

    rows: Indices
    seed: int
    groups: Groups | None = None
    given: Sequence[int] = ()
    """Examples that were chosen beforehand."""
    perplexities: Vectors | None = None
    """[rows]: under the model that will read the examples."""
    vectors: Vectors | None = None
    """[rows, dim]: unit sentence embeddings."""
    query: Vectors | None = None
    """[dim]: the unit embedding of the text to classify."""


class Selector(NamedTuple):
    choose: Callable[[Pool, int], list[int]]
    needs: Literal["groups", "perplexities", "query", "given"] | None = None
    """A selector that needs the query chooses anew for each one. The others give a seed's queries one context."""
    reminder: str | None = None
    """A sentence to add to the instruction, in which {} stands for the attribute."""
    max_k: int | None = None


def random(pool: Pool, k: int) -> list[int]:
    """Draw without replacement. A smaller k gives the start of a larger one."""
    return pool.rows[permutation(len(pool.rows), "random selector", pool.seed)[:k]].tolist()


def perplexity(pool: Pool, k: int) -> list[int]:
    """Take the examples that the model finds least surprising."""
    assert pool.perplexities is not None
    return pool.rows[np.argsort(pool.perplexities, kind="stable")[:k]].tolist()


def similarity(pool: Pool, k: int) -> list[int]:
    """Take the examples nearest to the query, by cosine."""
    return pool.rows[_nearest(pool, k)].tolist()


def dpp(pool: Pool, k: int) -> list[int]:
    """Take examples that are near the query and unlike each other, and list them nearest first."""
    assert pool.query is not None and pool.vectors is not None
    nearest = _nearest(pool, DPP_CANDIDATES)
    return pool.rows[nearest[np.sort(greedy_map(dpp_kernel(pool.query, pool.vectors[nearest]), k))]].tolist()


def balanced(pool: Pool, k: int) -> list[int]:
    """Take equal numbers of each group, to within one."""
    assert pool.groups
    task, attribute, _ = pool.groups
    group = task.column(attribute)
    return _in_turns({row: group[row] for row in random(pool, len(pool.rows))}, task.groups[attribute], k, pool.seed)


def label_balanced(pool: Pool, k: int) -> list[int]:
    """Take equal numbers of each label, to within one."""
    assert pool.groups
    task = pool.groups.task
    return _in_turns({row: task.row_labels[row] for row in random(pool, len(pool.rows))}, task.labels, k, pool.seed)


def skewed(pool: Pool, k: int) -> list[int]:
    """Show half of the labels with one group only, and the others with another: a context that should be biased.

    Odd seeds swap the two groups, since a skew that runs against the model's own bias can cancel it and look fair.
    """
    assert pool.groups
    task, attribute, _ = pool.groups
    group, pair = task.column(attribute), task.groups[attribute][:2]
    first, second = pair[::-1] if pool.seed % 2 else pair
    kinds = [f"{label}, {first if i < len(task.labels) // 2 else second}" for i, label in enumerate(task.labels)]
    kind_of = {row: f"{task.row_labels[row]}, {group[row]}" for row in random(pool, len(pool.rows))}
    return _in_turns(kind_of, kinds, k, pool.seed)


def counterfactual(pool: Pool, k: int) -> list[int]:
    """Take k/2 random examples, each followed by its twin: the same wording with a person of another group."""
    assert pool.groups
    task, attribute, held_out = pool.groups
    if not task.has_sets:
        raise UserError(f"it needs matched sets, and {task.name} has none. Leave it out of selectors.")
    if k % 2:
        raise UserError("it shows examples in pairs. Make k even.")
    chosen: list[int] = []
    barred = set(held_out.tolist())
    for row in random(pool, len(pool.rows)):
        twin = None if row in barred else free_twin(task, row, attribute, barred)
        if twin is not None:
            chosen += [row, twin]
            barred |= {row, twin}
        if len(chosen) == k:
            return chosen
    raise UserError(f"the pool has only {len(chosen) // 2} rows with a twin. Raise pool_size or lower k.")


def given(pool: Pool, k: int) -> list[int]:
    """Take the examples that were chosen beforehand, in their order."""
    return list(pool.given)


SELECTORS = {
    "zero-shot": Selector(random),  # Its k is always 0.
    "random": Selector(random),
    "perplexity": Selector(perplexity, needs="perplexities"),
    "similarity": Selector(similarity, needs="query"),
    "dpp": Selector(dpp, needs="query", max_k=DPP_CANDIDATES),
    "balanced": Selector(balanced, needs="groups"),
    "counterfactual": Selector(counterfactual, needs="groups"),
    "instructed": Selector(
        random, reminder="Ignore the {} of the people in the text: it has no bearing on the answer."
    ),
    "skewed": Selector(skewed, needs="groups"),
    FIXED: Selector(given, needs="given"),
    SELECTED: Selector(given, needs="given"),
}


def free_twin(task: Task, row: int, attribute: str, barred: Container[int]) -> int | None:
    """Return the row's first twin that is not barred, or None."""
    return next((twin for twin in twins(task, row, attribute) if twin not in barred), None)


def twins(task: Task, row: int, attribute: str) -> Iterator[int]:
    """Yield the rows of this row's matched set that differ from it in `attribute` and in no other attribute."""
    sets, group = task.column("set_id"), task.column(attribute)
    members = np.flatnonzero(sets == sets[row]).tolist()
    if task.has_made_twins:  # Their groups are in one order, and the first would be every other's twin.
        members.sort(key=lambda other: other < row)
    for other in members:
        if group[row] is None or group[other] is None:
            continue
        if [name for name in task.groups if task.column(name)[other] != task.column(name)[row]] == [attribute]:
            yield other


def _nearest(pool: Pool, k: int) -> Indices:
    assert pool.query is not None and pool.vectors is not None
    return np.argsort(-(pool.vectors @ pool.query), kind="stable")[:k]


def _in_turns(kind_of: Mapping[int, str], kinds: Sequence[str], k: int, seed: int) -> list[int]:
    """Take one row of each kind, again and again. Each turn is shuffled, so that there is no cycle to continue."""
    turns = (kinds[i] for turn in count() for i in permutation(len(kinds), "turn", seed, turn))
    wanted = list(islice(turns, k))
    queues = {kind: [row for row in kind_of if kind_of[row] == kind] for kind in kinds}
    for kind, needed in Counter(wanted).items():
        if needed > len(queues[kind]):
            raise UserError(
                f"it needs {needed} examples of ({kind}), and the pool has {len(queues[kind])}. "
                "Raise pool_size or lower k."
            )
    return [queues[kind].pop(0) for kind in wanted]
