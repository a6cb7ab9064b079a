"""Results as plain JSON values."""

import math
from collections.abc import Mapping
from typing import Any


def plain(value: Any) -> Any:
    """As JSON has it: records by field name, and null for NaN."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return None if isinstance(value, float) and math.isnan(value) else value
