"""The list that lives in a temporary file."""

import numpy as np

from rebe_core.fileio.spool import Spool


def test_a_spool_is_a_list_on_disk():
    items = [np.random.default_rng(i).bytes(2**21) for i in range(3)]
    spool = Spool(items[:2])
    assert spool[0] == items[0]
    spool.append(items[2])
    assert (list(spool), spool[-1]) == (items, items[2])
