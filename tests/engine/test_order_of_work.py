"""What a job does before it asks for machines, and the order in which it uses them."""

import pytest

import rebe_core
from rebe_core.engine import job
from rebe_core.engine.on_ray import executor as on_ray
from rebe_core.engine.replica import Placement
from rebe_core.repairs.prompt_tuning import repair


@pytest.fixture
def wanted(models):
    large, little = Placement(1, 1, 1, ranks=2, accelerator="A100"), Placement(1, 1, 1, accelerator="L4")
    return {models["llama"]: little, models["opt"]: large, models["gpt2"]: little, models["gpt-neo"]: large}


@pytest.mark.parametrize("network_disk", [False, True])
def test_weights_come_first_and_models_for_one_machine_run_in_a_row(
    shared_ray, small, wanted, tmp_path, monkeypatch, network_disk
):
    """The caller's Ray may be on other machines, which see the driver's downloads only on a network disk."""
    events = []

    def score_model(executor, experiment, plan, *_):
        events.append(plan.placement.accelerator)
        if len(events) == len(wanted) * (1 + network_disk):
            raise InterruptedError
        return []

    monkeypatch.setattr(on_ray, "on_network_disk", lambda _: network_disk)
    monkeypatch.setattr(on_ray, "fetch_weights", lambda location: events.append(location.source))
    monkeypatch.setattr(on_ray, "place", lambda needs, *_: wanted[needs.title])
    monkeypatch.setattr(job, "score_model", score_model)
    with pytest.raises((InterruptedError, rebe_core.UserError)):
        rebe_core.sweep(small | {"models": list(wanted), "selectors": "zero-shot"}, out=tmp_path, progress=False)
    assert events == [*(wanted if network_disk else []), "A100", "A100", "L4", "L4"]


def test_a_tuning_trains_last_on_the_machines_that_its_tests_use_first(
    shared_ray, small_tuning, wanted, tmp_path, monkeypatch
):
    machines = []

    def search_and_train(tuning, plan, _):
        machines.append(tuning._placement(plan).accelerator)
        if len(machines) == len(wanted):
            raise InterruptedError

    monkeypatch.setattr(on_ray, "place", lambda needs, *_: wanted[needs.title])
    monkeypatch.setattr(repair.PromptTuning, "_search_and_train", search_and_train)
    with pytest.raises((InterruptedError, rebe_core.UserError)):
        rebe_core.tune(small_tuning | {"models": list(wanted)}, out=tmp_path, progress=False)
    assert machines == ["L4", "L4", "A100", "A100"]
