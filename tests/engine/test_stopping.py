"""Whenever and however a run stops, it leaves no actor and no placement group."""

import signal
import subprocess
import sys
import threading
import time

import pytest
import ray
from ray.data._internal.execution import streaming_executor
from ray.data._internal.execution.operators.actor_pool_map_operator import ActorPoolMapOperator
from ray.data._internal.execution.streaming_executor import StreamingExecutor

import rebe_core
from rebe_core import UserError
from rebe_core.engine.pool import ModelActor
from rebe_core.engine.reservations import Reservations
from rebe_core.planning.placement import Placement
from rebe_core.store.folder import RunFolder
from tests.engine.test_faults import linux_only, obey
from tests.stored import assert_nothing_is_held

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
NO_ROOM = Placement(1, 4096, 0)
"""Its actor is asked for and never starts, which saves the time of loading one."""


@pytest.fixture
def interrupt_when():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
    over = threading.Event()

    def watch(condition):
        deadline = time.monotonic() + 300
        while not over.wait(0.05):
            if condition() or time.monotonic() > deadline:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                return

    yield lambda condition: threading.Thread(target=watch, args=(condition,), daemon=True).start()
    over.set()
    signal.signal(signal.SIGINT, usual)


@pytest.fixture
def before(monkeypatch):
    """Do something ahead of one of Ray Data's own steps, so that a rare moment comes every time."""

    def patch(owner, name, action):
        step = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments, **options: (action(), step(*arguments, **options))[1])

    return patch


def ends_clean(error, orders, folder, placement, **resources):
    with pytest.raises(error) as _kept:  # As a notebook keeps it, with all that its frames hold.
        list(obey(orders, folder, placement, **resources))
    time.sleep(0.5)  # Ray lists a new actor a moment after it is made.
    assert_nothing_is_held()


def fail():
    raise KeyError("a fault in Ray")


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
@pytest.mark.slow
def test_ctrl_c_frees_a_busy_gang(shared_ray, tmp_path, interrupt_when):
    interrupt_when((tmp_path / "0").exists)
    with pytest.raises(KeyboardInterrupt):
        list(obey(["sleep"], tmp_path, Placement(1, 1, 0, ranks=2)))
    assert (tmp_path / "0").exists()
    assert_nothing_is_held()


def test_ctrl_c_frees_a_search(shared_ray, small_tuning, tmp_path, interrupt_when):
    interrupt_when(lambda: any(tmp_path.glob("tuning/*.safetensors")))
    with pytest.raises(KeyboardInterrupt):
        rebe_core.tune(small_tuning, overrides={"train.steps": 5000}, out=tmp_path, progress=False)
    assert_nothing_is_held()
    with RunFolder(tmp_path).locked():
        (file,) = tmp_path.glob("tuning/*.safetensors")
        assert RunFolder(tmp_path).trial_store().trial(file.stem).status == "running"


def test_ctrl_c_frees_a_pool_that_is_being_started(shared_ray, tmp_path, interrupt_when, before):
    reached = threading.Event()
    before(streaming_executor, "NoProgressGuard", lambda: (reached.set(), time.sleep(1)))
    interrupt_when(reached.is_set)
    ends_clean(KeyboardInterrupt, ["work"], tmp_path, NO_ROOM)


def test_ctrl_c_frees_a_pool_that_is_being_stopped(shared_ray, tmp_path, interrupt_when, before):
    reached, killed = threading.Event(), threading.Event()
    before(StreamingExecutor, "_generate_stats", lambda: (reached.set(), time.sleep(1)))
    before(StreamingExecutor, "_clear_topology_queues_post_shutdown", killed.set)
    interrupt_when(reached.is_set)
    with pytest.raises(KeyboardInterrupt) as kept:
        list(obey(["work"], tmp_path, NO_ROOM, wait_s=1))
    assert killed.is_set() and isinstance(kept.value.__context__, UserError)
    assert_nothing_is_held()


@pytest.mark.slow
def test_after_our_ray_the_host_has_its_settings_and_only_our_threads_cannot_start_another():
    script = """
import logging, os, threading, ray
from rebe_core.engine.cluster import embedded_ray
over, before = threading.Event(), (os.environ["HOME"], logging.getLogger("ray").level)
ours, hosts = (threading.Thread(target=lambda: over.wait() and ray.put(1), name=name, daemon=True) for name in "ab")
with embedded_ray():
    ours.start()
assert (os.environ["HOME"], logging.getLogger("ray").level) == before
ray.init = lambda: print(threading.current_thread().name)  # A real one would ask cloud metadata addresses.
over.set()
hosts.start()
ours.join(), hosts.join()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout.split()) == (0, ["b"]), result.stderr


def test_a_start_that_fails_leaves_no_actor(shared_ray, tmp_path, monkeypatch):
    start = ActorPoolMapOperator.start
    monkeypatch.setattr(ActorPoolMapOperator, "start", lambda *given, **named: (start(*given, **named), fail()))
    ends_clean(KeyError, ["work"], tmp_path, NO_ROOM)


def test_an_executor_that_fails_leaves_no_busy_actor(shared_ray, tmp_path, before):
    before(streaming_executor, "process_completed_tasks", lambda: (tmp_path / "0").exists() and fail())
    ends_clean(KeyError, ["sleep"], tmp_path, Placement(1, 1, 0))


def test_a_slow_executor_does_not_replace_the_actors_of_a_stopped_pool(shared_ray, tmp_path, before):
    killed = threading.Event()
    before(streaming_executor, "process_completed_tasks", lambda: killed.wait(60))
    before(StreamingExecutor, "_clear_topology_queues_post_shutdown", killed.set)
    ends_clean(UserError, ["work"], tmp_path, NO_ROOM, wait_s=1)
    assert killed.is_set()


@linux_only
@pytest.mark.slow
def test_a_leader_that_never_got_a_machine_ends_with_the_work(shared_ray, tmp_path, monkeypatch):
    keep_for, first = Reservations.keep_for, set()

    def keep_for_one(self, leaders):
        first.update(() if first else sorted(leaders)[:1])
        keep_for(self, first & leaders)

    monkeypatch.setattr(Reservations, "keep_for", keep_for_one)
    assert len(list(obey(["work", "work"], tmp_path, Placement(2, 1, 0, ranks=2)))) == 2
    assert_nothing_is_held()
