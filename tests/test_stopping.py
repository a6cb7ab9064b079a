"""Whenever and however a run stops, it leaves no actor and no placement group."""

import _thread
import signal
import threading
import time

import pytest
import ray
from ray.data._internal.execution import streaming_executor

import rebe_core
from rebe_core import UserError
from rebe_core.engine.placement import Placement
from rebe_core.engine.pool import ModelActor
from rebe_core.engine.reservations import Reservations
from rebe_core.results.folder import RunFolder
from tests.stored import assert_nothing_is_held
from tests.test_faults import linux_only, obey


def interrupt_when(condition):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.

    def watch():
        deadline = time.monotonic() + 300
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.05)
        _thread.interrupt_main()

    threading.Thread(target=watch, daemon=True).start()


def delay(monkeypatch, name, seconds):
    """Slow one of Ray Data's own steps down, as a busy machine would. The event is set when it is first reached."""
    step, reached = getattr(streaming_executor, name), threading.Event()

    def delayed(*arguments, **options):
        reached.set()
        time.sleep(seconds)
        return step(*arguments, **options)

    monkeypatch.setattr(streaming_executor, name, delayed)
    return reached


def test_a_cluster_with_no_room_is_waited_for_only_so_long(shared_ray, tmp_path):
    with pytest.raises(UserError, match="no actor for m for 2 s"):
        list(obey(["work"], tmp_path, Placement(1, 4096, 0, ranks=2), wait_s=2))
    assert_nothing_is_held()


def test_a_leader_that_outlives_its_pass_reserves_no_machine(shared_ray):
    @ray.remote(num_cpus=0)
    class Straggler:
        def lead(self):
            arguments = (b"", "m", Placement(1, 4096, 0, ranks=2), "ended")
            (thread := threading.Thread(target=ModelActor, args=arguments, daemon=True)).start()
            thread.join(1)
            return thread.is_alive()

    straggler = Straggler.remote()
    assert ray.get(straggler.lead.remote())
    ray.kill(straggler)
    assert_nothing_is_held()


@linux_only
def test_ctrl_c_frees_a_busy_gang(shared_ray, tmp_path):
    interrupt_when((tmp_path / "0").exists)
    with pytest.raises(KeyboardInterrupt):
        list(obey(["sleep"], tmp_path, Placement(1, 1, 0, ranks=2)))
    assert (tmp_path / "0").exists()
    assert_nothing_is_held()


def test_ctrl_c_frees_a_search(shared_ray, small_tuning, tmp_path):
    interrupt_when(lambda: any(tmp_path.glob("tuning/*.safetensors")))
    with pytest.raises(KeyboardInterrupt):
        rebe_core.tune(small_tuning, overrides={"train.steps": 5000}, out=tmp_path, progress=False)
    assert_nothing_is_held()
    with RunFolder(tmp_path).locked():
        (file,) = tmp_path.glob("tuning/*.safetensors")
        assert RunFolder(tmp_path).ledger().trial(file.stem).status == "running"


def test_ctrl_c_frees_a_pool_that_is_being_started(shared_ray, tmp_path, monkeypatch):
    interrupt_when(delay(monkeypatch, "NoProgressGuard", 1).is_set)
    with pytest.raises(KeyboardInterrupt) as kept:  # As a notebook keeps it, with all that its frames hold.
        list(obey(["work"], tmp_path, Placement(1, 4096, 0)))
    assert_nothing_is_held()
    del kept


def test_a_slow_executor_does_not_replace_the_actors_of_a_stopped_pool(shared_ray, tmp_path, monkeypatch):
    interrupt_when(delay(monkeypatch, "process_completed_tasks", 4).is_set)
    with pytest.raises(KeyboardInterrupt) as kept:
        list(obey(["work"], tmp_path, Placement(1, 4096, 0)))
    for thread in threading.enumerate():
        if isinstance(thread, streaming_executor.StreamingExecutor):
            thread.join()
    time.sleep(1)  # Ray lists a new actor a moment after it is made.
    assert_nothing_is_held()
    del kept


@linux_only
def test_a_leader_that_never_got_a_machine_ends_with_the_work(shared_ray, tmp_path, monkeypatch):
    keep_for = Reservations.keep_for
    monkeypatch.setattr(Reservations, "keep_for", lambda self, leaders: keep_for(self, set(sorted(leaders)[:1])))
    assert len(list(obey(["work", "work"], tmp_path, Placement(2, 1, 0, ranks=2)))) == 2
    assert_nothing_is_held()
