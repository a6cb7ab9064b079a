"""What a run folder and a prompt.json keep of the server that scored them."""

import numpy as np
from pydantic import BaseModel, JsonValue, field_serializer

from rebe_core.config.serving import Api
from rebe_core.redaction import without_keys

Message = dict[str, str]
"""A turn of a chat, with its `role` and `content`."""
FINGERPRINT_TOLERANCE = 0.3
"""For the mean difference of two fingerprints. A server's rounding in 16 bits stays below it."""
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

    @field_serializer("extra_body")
    def _without_keys(self, extra_body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        return without_keys(extra_body)

    @property
    def rounds_logits(self) -> bool:
        """Whether the fingerprint shows that the server's output head computes in 16 bits."""
        differences = np.diff(np.unique(self.fingerprint))
        errors = np.abs(differences - np.round(differences / LOGIT_STEP) * LOGIT_STEP)
        return bool((errors < LOGIT_ERROR).sum() >= 3)

    def matches(self, fingerprint: list[float]) -> bool:
        if not self.fingerprint or len(fingerprint) != len(self.fingerprint):
            return fingerprint == self.fingerprint
        return bool(np.abs(np.subtract(fingerprint, self.fingerprint)).mean() <= FINGERPRINT_TOLERANCE)
