"""Digests and random orders that are the same in every process, on every machine."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def digest(*parts: object) -> str:
    """Return sixteen hex digits that identify JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def seed_of(*parts: object) -> int:
    """Return the digest of these values as a 64-bit number."""
    return int(digest(*parts), 16)


def digest_arrays(arrays: Mapping[str, NDArray[Any]]) -> str:
    return digest(
        {key: [data.shape, str(data.dtype), hashlib.sha256(data.tobytes()).hexdigest()] for key, data in arrays.items()}
    )


def permutation(n: int, *seed: int | str) -> Indices:
    """Return a random order of range(n). Each use names itself in `seed`, so that draws are independent."""
    # NumPy keeps a bit generator's raw stream fixed across releases, but not Generator.permutation's.
    keys = np.random.PCG64(seed_of(*seed)).random_raw(n)
    return np.argsort(keys, kind="stable")
