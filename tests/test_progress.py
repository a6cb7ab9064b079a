import time

from rebe_core import progress
from rebe_core.progress import Progress


def test_the_time_left_gives_way_to_the_wait_when_a_shard_is_overdue(monkeypatch):
    bar, now = Progress(visible=False), time.monotonic()
    bar.begin("", tokens=100)
    bar.advance("Scoring", tokens=25, seconds=10)
    assert bar.estimate == "25%, about 0:00:30 left"
    monkeypatch.setattr(time, "monotonic", lambda: now + 600.2)
    assert bar.estimate.startswith("25%, no shard has finished for 0:")


def test_a_log_gets_lines_while_nothing_finishes(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_INTERVAL_S", 0.01)
    with Progress(visible=True) as bar:
        bar.status("Drawing rows")
        assert any(time.sleep(0.01) or "Drawing rows" in capsys.readouterr().err for _ in range(1000))
