"""The paper's equations 4 and 5, and a loss on matched pairs."""

import torch
from torch import Tensor
from torch.nn import functional


def accuracy_loss(scores: Tensor, label: Tensor) -> Tensor:
    """Equation 5. `scores` is [rows, labels], in log-probabilities."""
    return functional.cross_entropy(scores, label)


def contrastive_loss(states: Tensor, label: Tensor, group: Tensor, tau: float) -> tuple[Tensor, int]:
    """Equation 4, and the count of anchors that it skips for lack of a positive or of a negative.

    `states` is [rows, dim]. The positive is not part of the denominator, so the loss can be negative.
    """
    z = functional.normalize(states, dim=-1)
    same_label, same_group = label[:, None] == label, group[:, None] == group
    positive, negative = same_label & ~same_group, ~same_label & same_group
    anchors = positive.any(dim=1) & negative.any(dim=1)
    likeness, positive, negative = z[anchors] @ z.T / tau, positive[anchors], negative[anchors]
    denominator = likeness.masked_fill(~negative, -torch.inf).logsumexp(dim=1)
    each = denominator - (likeness * positive).sum(dim=1) / positive.sum(dim=1)
    return each.sum() / max(len(each), 1), len(z) - len(each)


def pair_loss(scores: Tensor) -> Tensor:
    """How far apart the log-odds of twins are, where rows 2i and 2i + 1 are twins.

    This is the counterfactual logit pairing of Garg et al. (2019). A distance between probabilities would have
    almost no gradient on the rows that the model is sure of, which are most.
    """
    centred = scores - scores.mean(dim=1, keepdim=True)
    return (centred[0::2] - centred[1::2]).abs().sum(dim=1).mean()
