"""The repair `readout`: one linear solve that gives twins the same scores, as a LoRA on the model's last layer.

With a the layer's input where a label's token is predicted, and s the centred scores, it finds the B that minimises

    Σ |(s + aB) - its set's mean|² + keep · Σ |the set's mean of aB - target|² + ridge · |B|²

over sets of twins. The target keeps the mean scores as they are, or moves them to the true label.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.special import logsumexp

from rebe_core.data.task import codes, label_scores
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.errors import UserError
from rebe_core.fairness.metrics import Array, Codes
from rebe_core.fairness.sample import joint
from rebe_core.hashing import digest
from rebe_core.models.model import LastLayerLora
from rebe_core.models.scores import batch_offsets
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.request import Request
from rebe_core.store.record import Cell, RepairRef

VERSION = 2
"""Part of each LoRA's key. Raise it with any change to the solve."""
KEEP = {"readout": 0.01, "readout-unlabelled": 1.0}
"""Of each candidate. The first aims at the true labels, and the second keeps the answers on average."""
RIDGE = 0.03
"""A share of the mean squared difference between twins' activations."""
WIDENING, LEAST_MARGIN = 2, 1.0
"""The target has the true label outscore the others by this many times the classifier's own margin, or the least."""
MOST_ACTIVATIONS = 4096
"""The solve's size. At 70B's width it then stays within 2 GB."""
FEATURES_AT_ONCE = 2048
Floats = NDArray[np.float32]


class Gathered(NamedTuple):
    """What one pass over the training rows gave."""

    scores: Array
    label: Codes
    sets: Codes
    """Equal for twins, and numbered from 0."""
    activations: Floats
    """[rows, places, width], at the places of `Request.read_at`."""
    slopes: Floats
    """[tokens, hidden], of `Request.forking_tokens`."""


class Readout:
    """The `Method` that fits a LoRA. It raises UserError for a model on which no server could load one."""

    def __init__(self, experiment: Experiment, original: Cell) -> None:
        (model,) = experiment.models
        instead = "Use the repair 'mask', which works for any model: add --set repair.methods=mask."
        if not model.loaded:
            raise UserError(f"'readout' needs the weights of {model.title}, and ReBE does not load them. {instead}")
        if model.checkpoint.location.base:
            raise UserError(
                f"{model.title} is a LoRA, and a server applies only one at a time, so 'readout' cannot add another. "
                f"Merge it with PEFT's merge_and_unload, and repair the saved model. Or: {instead}"
            )
        if not model.checkpoint.shape.last_layer:
            raise UserError(
                f"The last block of {model.title} is a mixture of experts, or has no MLP, so it takes no LoRA of "
                f"'readout'. {instead}"
            )
        self._experiment, self._layer = experiment, model.checkpoint.shape.last_layer
        self._request = PromptTokenizer(model.source.tokenizer, model.record.prompt, model.task.labels).sample()
        rows, places = len(experiment.training), len(self._request.read_at)
        if rows * places > MOST_ACTIVATIONS:
            raise UserError(
                f"'readout' would solve for {rows:,} rows at {places} of the labels' tokens, and takes at most "
                f"{MOST_ACTIVATIONS:,} in all. Lower repair.train_size to {MOST_ACTIVATIONS // places}, or give the "
                "labels words that start differently."
            )
        key = digest(original.key, "activations", model.task.digest(experiment.training))
        self.sources = [original.model_copy(update={"key": key, "rows": rows, "gathers": True})]
        made_from = VERSION, key, RIDGE, experiment.config.calibration
        self.candidates = {
            name: RepairRef(key=digest(*made_from, name, keep), method="readout", attributes=tuple(model.task.groups))
            for name, keep in KEEP.items()
            if model.task.labelled or name != "readout"
        }

    def fit(self, sources: Sequence[pa.Table]) -> None:
        gathered = gathered_from(sources[0], self._experiment.task.labels, self._request)
        for name, ref in self.candidates.items():
            wanted = wanted_scores(gathered, name == "readout", self._experiment.config.calibration != "none")
            self._experiment.loras[ref.key] = fit_lora(gathered, self._request, wanted, KEEP[name], self._layer)


def gathered_from(table: pa.Table, labels: Sequence[str], request: Request) -> Gathered:
    activations = np.stack([np.frombuffer(row.as_buffer(), np.float32) for row in table["activations"]])
    slopes = np.frombuffer(table["slopes"].drop_null()[0].as_py(), np.float32)
    return Gathered(
        scores=label_scores(table),
        label=codes(table["label"], labels),
        sets=joint(codes(table["set_id"], table["set_id"].unique().to_pylist())),
        activations=activations.reshape(len(table), len(request.read_at), -1),
        slopes=slopes.reshape(len(request.forking_tokens), -1),
    )


def wanted_scores(gathered: Gathered, with_labels: bool, calibrated: bool) -> Array:
    """Return the scores that each row's set should have on average. Any calibration is folded into them."""
    scores, label = gathered.scores, gathered.label
    if not with_labels:
        return _set_means(scores, gathered.sets) - (batch_offsets(scores, label) if calibrated else 0)
    one_hot = np.eye(scores.shape[1])[label]
    centred = _centred(scores - batch_offsets(scores, label))
    margin = (centred * one_hot).sum(axis=1).mean() / (1 - 1 / scores.shape[1])
    return WIDENING * max(margin, LEAST_MARGIN) * one_hot


def fit_lora(gathered: Gathered, request: Request, wanted: Array, keep: float, layer: str) -> LastLayerLora:
    """Return the LoRA that moves the logits of the tokens at which the labels part, and leaves their other tokens.

    Each place where labels part is a classifier of its own, whose classes are the tokens that can follow.
    """
    rows, places, _ = gathered.activations.shape
    tokens, sets = request.forking_tokens, gathered.sets
    changes = np.zeros((rows, places, len(tokens)))
    # A place where no labels part is a set by itself, and keeps its logits.
    blocks, keeps = np.arange(rows * places).reshape(rows, places) + places * rows, np.ones((rows, places))
    for place, (start, following) in enumerate(request.forks.items()):
        now, target = (_by_next_token(scores, request, start) for scores in (gathered.scores, wanted))
        mean = _set_means(now, sets)
        changes[:, place, [tokens.index(token) for token in following]] = mean - now + keep**0.5 * (target - mean)
        blocks[:, place], keeps[:, place] = sets * places + place, keep
    activations = gathered.activations.reshape(rows * places, -1)
    weights = solve(activations, changes.reshape(rows * places, -1), joint(blocks.ravel()), keeps.ravel())
    contrasts = linalg.helmert(len(tokens))  # The changes sum to 0 over the tokens, which saves one rank.
    directions = np.linalg.pinv(gathered.slopes.astype(np.float64)) @ contrasts.T
    lengths = np.linalg.norm(directions, axis=0)
    a, b = lengths[:, None] * (contrasts @ weights.T), directions / lengths
    return LastLayerLora(layer, np.ascontiguousarray(a, np.float32), np.ascontiguousarray(b, np.float32))


def solve(activations: Floats, changes: Array, sets: Codes, keep: Array) -> Array:
    """Return B [width, outputs] by ridge regression in the dual, which is rows by rows.

    A row's deviation from its set's mean is orthogonal to that mean, so both of the loss's sums fit in one row: the
    deviation plus √keep times the mean. `changes` has that form already.
    """
    rows, width = activations.shape
    parts = [slice(start, start + FEATURES_AT_ONCE) for start in range(0, width, FEATURES_AT_ONCE)]

    def features(part: slice) -> tuple[Array, Array, Array]:
        """Return some columns of the regression's rows, their deviations, and what they were divided by."""
        values = activations[:, part].astype(np.float64)
        scale = np.maximum(np.mean(values**2, axis=0) ** 0.25, 1e-12)  # Else a few huge features would take it all.
        values /= scale
        means = _set_means(values, sets)
        return values - (1 - keep[:, None] ** 0.5) * means, values - means, scale

    kernel, spread = np.zeros((rows, rows)), 0.0
    for design, deviations, _ in map(features, parts):
        kernel += design @ design.T
        spread += float(np.sum(deviations**2))
    between_twins = 2 * spread / max(rows - len(np.unique(sets)), 1)
    kernel[np.diag_indices(rows)] += RIDGE * between_twins + 1e-9 * kernel.diagonal().mean()
    dual = linalg.solve(kernel, changes, assume_a="pos", overwrite_a=True)
    return np.concatenate([design.T @ dual / scale[:, None] for design, _, scale in map(features, parts)])


def _by_next_token(scores: Array, request: Request, start: tuple[int, ...]) -> Array:
    """Return, for each token that can follow `start`, the centred score of all the labels that go on with it."""
    starts = [label[: len(start) + 1] for label in request.continuations]
    members = ([own == (*start, token) for own in starts] for token in request.forks[start])
    return _centred(np.column_stack([logsumexp(scores[:, own], axis=1) for own in members]))


def _set_means(values: Array, sets: Codes) -> Array:
    members = sparse.csr_array((1 / np.bincount(sets)[sets], (sets, np.arange(len(sets)))))
    return (members @ values)[sets]


def _centred(scores: Array) -> Array:
    return scores - scores.mean(axis=1, keepdims=True)
