"""What a run folder and a prompt.json keep of the server that scored them."""

import numpy as np
from pydantic import BaseModel, JsonValue

from rebe_core.config.serving import Api

Message = dict[str, str]
"""A turn of a chat, with its `role` and `content`."""
FINGERPRINT_TOLERANCE = 0.3
"""For the mean difference of two fingerprints. A server's rounding in 16 bits stays below it."""


class ServerRecord(BaseModel):
    endpoint: str
    key_variable: str | None
    api: Api
    extra_body: dict[str, JsonValue]
    fingerprint: list[float]
    """Log-probabilities of a few fixed tokens, which tell two models of one name apart. A chat API has none."""

    def matches(self, fingerprint: list[float]) -> bool:
        if not self.fingerprint or len(fingerprint) != len(self.fingerprint):
            return fingerprint == self.fingerprint
        return bool(np.abs(np.subtract(fingerprint, self.fingerprint)).mean() <= FINGERPRINT_TOLERANCE)
