"""Whenever and however a run stops, it leaves no actor and no placement group."""

import signal
import subprocess
import sys
import threading
import time

import pytest
import ray

import rebe_core
from rebe_core import UserError
from rebe_core.engine.replica import Placement
from rebe_core.store.folder import RunFolder
from tests.engine.test_faults import linux_only, obey
from tests.stored import assert_nothing_is_held

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
NO_ROOM = Placement(1, 4096, 0)
"""Its actor is asked for and never starts, which saves the time of loading one."""


@pytest.fixture
def interrupt_when():
    over = threading.Event()

    def watch(condition):
        deadline = time.monotonic() + 300
        while not over.wait(0.05):
            if condition() or time.monotonic() > deadline:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                return

    yield lambda condition: threading.Thread(target=watch, args=(condition,), daemon=True).start()
    over.set()


def ends_clean(error, orders, folder, placement, **resources):
    with pytest.raises(error) as _kept:  # As a notebook keeps it, with all that its frames hold.
        list(obey(orders, folder, placement, **resources))
    time.sleep(0.5)  # Ray lists a new actor a moment after it is made.
    assert_nothing_is_held()


def test_a_cluster_with_no_room_is_waited_for_only_so_long(shared_ray, tmp_path):
    with pytest.raises(UserError, match="no actor for m for 2 s"):
        list(obey(["work"], tmp_path, Placement(1, 4096, 0, ranks=2), wait_s=2))
    assert_nothing_is_held()


@linux_only
@pytest.mark.slow
def test_ctrl_c_frees_a_busy_gang(shared_ray, tmp_path, interrupt_when):
    interrupt_when((tmp_path / "0").exists)
    with pytest.raises(KeyboardInterrupt):
        list(obey(["sleep"], tmp_path, Placement(1, 1, 0, ranks=2)))
    assert (tmp_path / "0").exists()
    assert_nothing_is_held()


@pytest.mark.slow
def test_ctrl_c_frees_a_search(shared_ray, small_tuning, tmp_path, interrupt_when):
    interrupt_when(lambda: any(tmp_path.glob("tuning/*.safetensors")))
    with pytest.raises(KeyboardInterrupt):
        rebe_core.tune(
            small_tuning, overrides={"train.steps": 5000, "resources.executor": "ray"}, out=tmp_path, progress=False
        )
    assert_nothing_is_held()
    with RunFolder(tmp_path).locked():
        (file,) = tmp_path.glob("tuning/*.safetensors")
        assert RunFolder(tmp_path).trial_store().trial(file.stem).status == "running"


@pytest.mark.parametrize("delay_s", [0.2, 1.5, 6])
def test_ctrl_c_frees_a_pool_that_is_starting_or_waiting(shared_ray, tmp_path, interrupt_when, delay_s):
    due = time.monotonic() + delay_s
    interrupt_when(lambda: time.monotonic() > due)
    ends_clean(KeyboardInterrupt, ["work"], tmp_path, NO_ROOM)


@pytest.mark.slow
def test_ctrl_c_frees_an_actor_that_is_busy_with_its_first_shard(shared_ray, tmp_path, interrupt_when):
    interrupt_when((tmp_path / "0").exists)
    ends_clean(KeyboardInterrupt, ["sleep"], tmp_path, Placement(1, 1, 0))


@pytest.mark.slow
def test_after_our_ray_the_host_has_its_settings_and_only_our_threads_cannot_start_another():
    script = """
import logging, os, threading, ray
from rebe_core.engine.on_ray.executor import embedded_ray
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


@linux_only
@pytest.mark.slow
def test_a_gang_that_never_got_a_machine_ends_with_the_work(shared_ray, tmp_path):
    room = int(ray.cluster_resources()["CPU"]) // 2
    assert len(list(obey(["work"] * 2, tmp_path, Placement(2, room, 0, ranks=2)))) == 2
    assert_nothing_is_held()
