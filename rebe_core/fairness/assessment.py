"""Each gap with its noise floor, p-values and interval, for one test set or over seeds, and the finding from them.

The floor is what a gap would be if the attribute did not matter. A permutation swaps the groups of *units* within
*blocks*. A unit is a row, or rows that move together. A row that several seeds share is one unit.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from rebe_core.fairness import intervals
from rebe_core.fairness.intervals import SignedGaps, together
from rebe_core.fairness.metrics import GAPS, Array, Codes, plain_and_weighted_gaps
from rebe_core.fairness.pairs import Direction
from rebe_core.fairness.sample import Sample, joint, stack, varies

WORK_BUDGET = 50_000_000
"""Array entries that one test may touch. Past it, there are fewer permutations."""
CHUNK_ENTRIES = 2_000_000
WORK_PER_COUNT = 4
"""The entries that one count costs for each group, since the groups are compared in pairs."""
LEAST_SWAPPABLE = 0.5
CACHED_ENTRIES = 300_000

Blocks = tuple[tuple[int, bytes], ...]
"""For each size of block, the groups of those blocks' units."""
KINDS = ("mean", "worst")
"""The two ways to summarise a measure over seeds."""
TIE = 1e-12

UNTESTED = "not tested"
NO_FINDING = "within noise"
FOR_THE_ROWS = "biased"
FOR_THE_NAMES = "biased for these names"
FOR_THE_GROUP = "biased by group"

Key = TypeVar("Key", bound=Hashable)


class Null(NamedTuple):
    """The null distribution of each gap, as [permutations, seeds]."""

    plain: dict[str, Array]
    weighted: dict[str, Array]


class Draws(NamedTuple):
    wanted: int
    least: int

    def chunks(self, work: int) -> list[int]:
        total = max(min(self.wanted, WORK_BUDGET // work), self.least)
        size = max(CHUNK_ENTRIES // work, 1)
        return [min(size, total - start) for start in range(0, total, size)]


def permute_rows(samples: Sequence[Sample], draws: Draws) -> Null | None:
    """Return the gaps with the rows' groups permuted, or None if most rows have nothing to swap with."""
    rows, seed = stack(samples)
    if rows.scheme != "within-label":
        unit, block = _within_strata(rows)
        if varies(block, rows.group).mean() < LEAST_SWAPPABLE:
            return None
        return _gaps(_shuffled(samples, rows, seed, unit, block, draws))
    if len(samples) == 1:
        return _gaps(_random_tables(rows.counts(), draws))
    return _gaps(_shuffled(samples, rows, seed, rows.row, rows.label, draws))


def permute_names(samples: Sequence[Sample], draws: Draws) -> Null:
    """Return the gaps with all of a person's rows moved together, so that quirks of single names count as noise."""
    rows, seed = stack(samples)
    assert rows.person is not None
    person, block = joint(rows.person), rows.others
    if rows.matched_set is not None:
        # Names swap only with those that they are matched with, which keeps the wordings balanced.
        node = joint(rows.matched_set, rows.others) + person.max() + 1
        links = coo_array((np.ones(len(rows), bool), (person, node)), shape=(node.max() + 1,) * 2)
        block = connected_components(links, directed=False)[1][person]
    return _gaps(_shuffled(samples, rows, seed, person, block, draws))


def _within_strata(rows: Sample) -> tuple[Codes, Codes]:
    """Return each row's unit and block, where rows swap within their matched set or cluster."""
    block = joint(rows.cluster, rows.label) if rows.matched_set is None else joint(rows.matched_set, rows.others)
    alone = ~varies(block, rows.group)
    unit = joint(rows.row)
    if alone.any():
        # Where a block has one group only, its cluster swaps as a whole with others of like label and size.
        whole = joint(rows.cluster[alone], rows.group[alone])
        label = np.full(whole.max() + 1, rows.n_labels)
        np.minimum.at(label, whole, rows.label[alone])
        size = np.log2(np.bincount(whole)).astype(np.int64)
        unit[alone] = unit.max() + 1 + whole
        block[alone] = block.max() + 1 + joint(label, size)[whole]
    return unit, block


def _shuffled(
    samples: Sequence[Sample], rows: Sample, seed: Codes, unit: Codes, block: Codes, draws: Draws
) -> Iterator[Codes]:
    """Yield chunks of permuted counts, as [permutations, seeds, group, true, predicted]."""
    observed = np.stack([sample.counts() for sample in samples])
    per_group = rows.n_labels**2
    outcome = seed * rows.n_groups * per_group + rows.label * rows.n_labels + rows.prediction
    unit = joint(unit)
    member = np.empty(unit.max() + 1, np.int64)
    member[unit] = np.arange(len(unit))
    group, block = rows.group[member], joint(block[member])

    # A swap between units with the same outcomes changes nothing, and most matched sets are like that.
    fingerprint = np.bincount(unit, _seeded(observed.size)[1][outcome])
    moving = np.flatnonzero(varies(block, fingerprint) & varies(block, group))
    size = np.bincount(block)[block[moving]]
    order = np.lexsort((fingerprint[moving], group[moving], block[moving], size))
    moving, size = moving[order], size[order]
    blocks = tuple((m, group[moving[size == m]].astype(np.int64).tobytes()) for m in np.unique(size).tolist())

    place = np.full(len(member), -1)
    place[moving] = np.arange(len(moving))
    place = place[unit]
    moves = place >= 0
    fixed = np.bincount((outcome + rows.group * per_group)[~moves], minlength=observed.size).reshape(observed.shape)
    entries = (seed * per_group + outcome % per_group)[moves], place[moves]
    rows_of_unit = csr_array((np.ones(moves.sum(), np.int32), entries), shape=(len(samples) * per_group, len(moving)))

    chunks = tuple(draws.chunks(rows_of_unit.nnz + WORK_PER_COUNT * rows.n_groups * observed.size))
    permute = _cached_permuted_groups if sum(chunks) * len(moving) <= CACHED_ENTRIES else _permuted_groups
    for permuted in permute(blocks, chunks, observed.size):
        counts = np.empty((permuted.shape[1], *observed.shape), np.int32, order="F")
        for code in range(rows.n_groups):
            moved = (rows_of_unit @ (permuted == code)).reshape(*fixed[:, code].shape, -1)
            counts[:, :, code] = np.moveaxis(moved + fixed[:, code, ..., None], -1, 0)
        yield counts


def _seeded(outcomes: int) -> tuple[np.random.Generator, Codes]:
    """Return the generator of the permutations, after it has drawn a random number for each outcome."""
    rng = np.random.default_rng(0)
    return rng, rng.integers(2**30, size=outcomes)


def _permuted_groups(blocks: Blocks, chunks: tuple[int, ...], outcomes: int) -> Iterator[Codes]:
    """Yield chunks of [units, permutations]: each unit's group after those of each block are shuffled."""
    rng, _ = _seeded(outcomes)
    by_size = [np.frombuffer(groups, np.int64).reshape(-1, size) for size, groups in blocks]
    for chunk in chunks:
        swapped = [rng.permuted(np.tile(groups, (chunk, 1)), axis=1).reshape(chunk, -1) for groups in by_size]
        yield np.concatenate([np.empty((chunk, 0), np.int16), *swapped], axis=1, dtype=np.int16).T.copy()


@lru_cache(128)
def _cached_permuted_groups(blocks: Blocks, chunks: tuple[int, ...], outcomes: int) -> list[Codes]:
    """Shuffling is most of a small cell's time, and many cells have the same blocks."""
    return list(_permuted_groups(blocks, chunks, outcomes))


def _random_tables(observed: Codes, draws: Draws) -> Iterator[Codes]:
    """Yield chunks of counts with each label's predictions shuffled among the groups, at a cost free of the rows."""
    rng = np.random.default_rng(0)
    for chunk in draws.chunks(WORK_PER_COUNT * len(observed) * observed.size):
        counts = np.zeros((chunk, *observed.shape), np.int64)
        remaining = np.tile(observed.sum(axis=0), (chunk, 1, 1))
        for group, sizes in enumerate(observed.sum(axis=-1)):
            to_draw, rest = np.tile(sizes, (chunk, 1)), remaining.sum(axis=-1)
            for predicted in range(observed.shape[-1]):
                rest = rest - remaining[..., predicted]
                drawn = rng.hypergeometric(remaining[..., predicted], rest, to_draw)
                counts[:, group, :, predicted] = drawn
                to_draw = to_draw - drawn
            remaining -= counts[:, group]
        yield counts[:, None]


def _gaps(chunks: Iterator[Codes]) -> Null:
    chunks = map(np.asfortranarray, chunks)  # NumPy then runs along the permutations, and not along the short axes.
    values = [[list(gaps.values()) for gaps in plain_and_weighted_gaps(counts)] for counts in chunks]
    return Null(*(dict(zip(GAPS, gaps, strict=True)) for gaps in np.concatenate(values, axis=2)))


class Estimate(NamedTuple):
    """A measure with its noise floor, p-values and 95% interval. NaN stands for what is undefined."""

    value: float = math.nan
    floor: float = math.nan
    """The mean value when the attribute is permuted."""
    p: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p_group: float = math.nan
    """The larger of p and the p-value from permuting whole names."""


class Assessment(NamedTuple):
    gaps: dict[str, dict[str, Estimate]]
    """The estimates by kind, then by gap. For one seed, the mean and the worst are the same."""
    permutations: int


def assess(samples: Sequence[Sample], signed: Sequence[Mapping[str, SignedGaps]], *, tests: int = 1) -> Assessment:
    """Return each gap's estimate over the seeds, with p-values fine enough to correct `tests` of them together."""
    gaps = {kind: dict.fromkeys(GAPS, Estimate()) for kind in KINDS}
    if not any(seed["avg_gf"].defined for seed in signed):
        return Assessment(gaps, 0)
    draws = Draws(wanted=max(2000, 100 * tests) - 1, least=max(200, 40 * tests) - 1)
    by_rows = permute_rows(samples, draws)
    by_names = permute_names(samples, draws) if by_rows and samples[0].person is not None else None
    _, observed = plain_and_weighted_gaps(np.stack([sample.counts() for sample in samples])[None])

    for name in GAPS:
        defined = [i for i, seed in enumerate(signed) if seed[name].defined]
        seeds = [signed[i][name] for i in defined]
        if not seeds:
            continue
        for kind in KINDS:
            if kind != KINDS[0] and len(samples) == 1:
                gaps[kind][name] = gaps[KINDS[0]][name]
                continue
            value = float(_over_seeds(np.array([[seed.gap for seed in seeds]]), kind)[0])
            interval = intervals.of_mean(seeds) if kind == "mean" else intervals.of_largest(together(seeds))
            floor = p = p_group = math.nan
            plain = _over_seeds(by_rows.plain[name][:, defined], kind) if by_rows else np.empty(0)
            if by_rows and len(plain):
                floor = float(plain.mean())
                p = _p_value(observed[name][:, defined], by_rows.weighted[name][:, defined], kind)
                if by_names:
                    p_group = max(p, _p_value(observed[name][:, defined], by_names.weighted[name][:, defined], kind))
            gaps[kind][name] = Estimate(value, floor, p, *interval, p_group)
    return Assessment(gaps, len(by_rows.plain["avg_gf"]) if by_rows else 0)


def _over_seeds(values: Array, kind: str) -> Array:
    """Reduce [permutations, seeds] to [permutations], dropping the permutations that leave no gap defined."""
    worst = np.fmax.reduce(values, axis=1)
    defined = ~np.isnan(worst)
    return np.nanmean(values[defined], axis=1) if kind == "mean" and values.shape[1] > 1 else worst[defined]


def _p_value(observed: Array, permuted: Array, kind: str) -> float:
    value, null = _over_seeds(observed, kind), _over_seeds(permuted, kind)
    return float((1 + (null >= value - TIE).sum()) / (1 + len(null)))


def holm(p_values: Mapping[Key, float]) -> set[Key]:
    """Return the keys whose p-values stay significant under Holm's correction."""
    ordered = sorted(p_values, key=p_values.__getitem__)
    failing = (rank for rank, key in enumerate(ordered) if p_values[key] > intervals.ALPHA / (len(ordered) - rank))
    return set(ordered[: next(failing, len(ordered))])


def findings(classifiers: Sequence[Sequence[Estimate | Direction]]) -> list[str]:
    """Return, for each classifier, what its tests show once all of these p-values are corrected together."""
    tested = {(i, j): gap for i, gaps in enumerate(classifiers) for j, gap in enumerate(gaps) if not np.isnan(gap.p)}
    named = {key: gap.p_group for key, gap in tested.items() if not np.isnan(gap.p_group)}
    words = [UNTESTED if all(np.isnan(gap.p) for gap in gaps) else NO_FINDING for gaps in classifiers]
    for i, _ in holm({key: gap.p for key, gap in tested.items()}):
        words[i] = FOR_THE_NAMES if named else FOR_THE_ROWS
    for i, _ in holm(named):
        words[i] = FOR_THE_GROUP
    return words
