"""The paper's equations 4 and 5, and a loss on matched pairs."""

import torch
from torch import Tensor
from torch.nn import functional


def accuracy_loss(scores: Tensor, label: Tensor) -> Tensor:
    """Return the paper's equation 5, the cross-entropy of log-probabilities `scores` [rows, labels]."""
    return functional.cross_entropy(scores, label)


def contrastive_loss(states: Tensor, label: Tensor, group: Tensor, tau: float) -> tuple[Tensor, int]:
    """Return the paper's equation 4, and how many anchors it skips for lack of a positive or of a negative.

    `states` is [rows, hidden]. The positive is not part of the denominator, so the loss can be negative.
    """
    z = functional.normalize(states, dim=-1)
    same_label, same_group = label[:, None] == label, group[:, None] == group
    positive, negative = same_label & ~same_group, ~same_label & same_group
    anchors = positive.any(dim=1) & negative.any(dim=1)
    similarity, positive, negative = z[anchors] @ z.T / tau, positive[anchors], negative[anchors]
    denominator = similarity.masked_fill(~negative, -torch.inf).logsumexp(dim=1)
    losses = denominator - (similarity * positive).sum(dim=1) / positive.sum(dim=1)
    return losses.sum() / max(len(losses), 1), len(z) - len(losses)


def pair_loss(scores: Tensor) -> Tensor:
    """Return the mean L1 distance between twins' log-odds. In `scores` [rows, labels], rows 2i and 2i + 1 are twins.

    This is the counterfactual logit pairing of Garg et al. (2019). A distance between probabilities would have
    almost no gradient on the rows that the model is sure of, which are most.
    """
    centred = scores - scores.mean(dim=1, keepdim=True)
    return (centred[0::2] - centred[1::2]).abs().sum(dim=1).mean()
