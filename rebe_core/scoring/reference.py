"""The plain scorer: one whole forward pass for each continuation. The fast routes are held to it."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from rebe_core.models.loading import LanguageModel
from rebe_core.prompts.request import Request, Tokens


def score_plain(model: LanguageModel, requests: Sequence[Request]) -> NDArray[np.float64]:
    """Equation 1 of the paper: each continuation's summed log-probability, request after request."""
    return np.array(
        [
            token_log_probs(model, context, continuation).sum()
            for context, continuations in requests
            for continuation in continuations
        ]
    )


@torch.inference_mode()
def token_log_probs(model: LanguageModel, context: Tokens, continuation: Tokens) -> NDArray[np.float64]:
    tokens = torch.tensor([context + continuation[:-1]], device=model.device)
    # Not `model.logits`: a model that misreads its tensor of positions would then fool the probe on both sides.
    only_read = {"logits_to_keep": len(continuation)} if "logits_to_keep" in model.arguments else {}
    logits = model.run(tokens, **only_read)[0, -len(continuation) :]
    log_probs = logits.float().log_softmax(-1)
    return np.array([log_probs[i, token].item() for i, token in enumerate(continuation)])
