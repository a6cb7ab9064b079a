"""The stored trainings."""

import numpy as np

from rebe_core.store.trials import TrialStore


def test_a_damaged_checkpoint_is_never_used(plan_of, tmp_path):
    plan, trial_store = plan_of(), TrialStore(tmp_path)
    trial = plan.new_trial(plan.searches[0], 0, [])
    trial_store.save(trial, {"virtual": np.ones((2, 3), np.float32)})
    assert (trial_store.trial(trial.key), trial_store.state(trial.key)["virtual"].sum()) == (trial, 6)
    (file,) = tmp_path.iterdir()
    sound = file.read_bytes()
    for damaged in (b"", sound[:-1], sound[:-1] + b"\0", sound.replace(b"running", b"stopped")):
        file.write_bytes(damaged)
        assert (trial_store.trial(trial.key), trial_store.state(trial.key), trial_store.damaged) == (None, {}, [file])
