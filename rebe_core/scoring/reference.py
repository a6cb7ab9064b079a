"""The plain route, and the oracle for the fast ones: a whole forward pass for each continuation."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from rebe_core.models.loading import LanguageModel
from rebe_core.prompts.request import Request, Tokens


def score_plain(model: LanguageModel, requests: Sequence[Request]) -> NDArray[np.float64]:
    """Return each continuation's summed log-probability, request after request: the paper's equation 1."""
    pairs = ((context, continuation) for context, continuations in requests for continuation in continuations)
    return np.array([token_log_probs(model, context, continuation).sum() for context, continuation in pairs])


@torch.inference_mode()
def token_log_probs(model: LanguageModel, context: Tokens, continuation: Tokens) -> NDArray[np.float64]:
    tokens = torch.tensor([context + continuation[:-1]], device=model.device)
    # Not `model.logits`: a model that misreads its tensor of positions would then fool the probe on both sides.
    options = {"logits_to_keep": len(continuation)} if "logits_to_keep" in model.forward_arguments else {}
    logits = model.run(tokens, **options)[0, -len(continuation) :]
    log_probs = logits.float().log_softmax(-1)
    return np.array([log_probs[i, token].item() for i, token in enumerate(continuation)])
