"""What a run folder and a prompt.json keep of the server that scored them."""

import numpy as np
from pydantic import BaseModel, JsonValue, field_serializer

from rebe_core.config.models import Api
from rebe_core.redaction import without_keys

Message = dict[str, str]
"""A turn of a chat, with its `role` and `content`."""
FINGERPRINT_TOLERANCE = 0.3
"""For the mean difference of one model's fingerprints on two servers. Rounding in 16 bits stays below it."""
LEAST_TOLERANCE, NOISE_MARGIN = 1e-3, 3
"""One server must repeat a fingerprint within this multiple of its own noise, or within the least tolerance."""
LOGIT_STEP, LOGIT_ERROR = 2**-10, 1e-5
"""A 16-bit logit of 1 or more is a multiple of the step. A float32 softmax keeps differences within the error."""


class ServerRecord(BaseModel):
    endpoint: str
    key_variable: str | None
    """The variable that held the key. It is for the reader: ReBE reads no variable because a stored file names it."""
    api: Api
    extra_body: dict[str, JsonValue]
    fingerprint: list[float]
    """Log-probabilities of a few fixed tokens, which tell two models of one name apart. A chat API has none."""
    noise: float = 0
    """The largest mean change of the fingerprint when the server was asked for it again at once."""

    @field_serializer("extra_body")
    def _without_keys(self, extra_body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        return without_keys(extra_body)

    @property
    def rounds_logits(self) -> bool:
        """Whether the fingerprint shows that the server's output head computes in 16 bits."""
        differences = np.diff(np.unique(self.fingerprint))
        errors = np.abs(differences - np.round(differences / LOGIT_STEP) * LOGIT_STEP)
        return bool((errors < LOGIT_ERROR).sum() >= 3)

    def matches(self, fingerprint: list[float], tolerance: float = FINGERPRINT_TOLERANCE) -> bool:
        if not self.fingerprint or len(fingerprint) != len(self.fingerprint):
            return fingerprint == self.fingerprint
        return mean_difference(fingerprint, self.fingerprint) <= tolerance

    def is_repeated_by(self, fingerprint: list[float], noise: float) -> bool:
        """Return whether a later probe is as close as the server's noise allows, so that its scores may join these."""
        tolerance = np.clip(NOISE_MARGIN * max(self.noise, noise), LEAST_TOLERANCE, FINGERPRINT_TOLERANCE)
        return self.matches(fingerprint, float(tolerance))


def mean_difference(first: list[float], second: list[float]) -> float:
    return float(np.abs(np.subtract(first, second)).mean())
