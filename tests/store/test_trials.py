"""The stored trainings."""

import numpy as np

from rebe_core.store.trials import Ledger


def test_a_damaged_checkpoint_is_never_used(plan_of, tmp_path):
    plan, ledger = plan_of(), Ledger(tmp_path)
    trial = plan.new_trial(plan.searches[0], 0, [])
    ledger.save(trial, {"virtual": np.ones((2, 3), np.float32)})
    assert (ledger.trial(trial.key), ledger.state(trial.key)["virtual"].sum()) == (trial, 6)
    (file,) = tmp_path.iterdir()
    sound = file.read_bytes()
    for damaged in (b"", sound[:-1], sound[:-1] + b"\0", sound.replace(b"running", b"stopped")):
        file.write_bytes(damaged)
        assert (ledger.load(trial.key), ledger.damaged) == (None, [file])
