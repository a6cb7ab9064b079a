"""One progress bar in a terminal, and an occasional line in a job's log."""

import time
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console

LINE_INTERVAL_S = 20


class Progress:
    """Progress is counted in tokens, since the rows of one selector cost many times those of another."""

    def __init__(self, visible: bool) -> None:
        self._console = Console(
            stderr=True, quiet=not visible, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[status]}", markup=False),
            progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not (visible and self._console.is_terminal),
        )
        self._task = self._bar.add_task("", total=None, status="")
        self._total = self._done = 0
        self._began: float | None = None
        self._last_line = 0.0

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def stage(self, description: str) -> None:
        self._bar.update(self._task, description=description)
        if self._bar.disable:
            self._console.print(description)

    def status(self, message: str) -> None:
        """Shown beside the bar, or else printed if nothing was for a while."""
        self._bar.update(self._task, description=message)
        self._occasionally(message)

    def say(self, message: str) -> None:
        self._console.print(message)

    def begin(self, message: str, tokens: int) -> None:
        self.say(message)
        self._total = tokens

    def advance(self, description: str, tokens: int, seconds: float) -> None:
        """Count a finished shard, which took `seconds`. The clock starts with the first, after the start-up."""
        now = time.monotonic()
        self._began = self._began or now - seconds
        self._done += tokens
        seconds_left = (self._total - self._done) * (now - self._began) / self._done
        status = f"{self._done / self._total:.0%}, about {timedelta(seconds=round(seconds_left))} left"
        self._bar.update(self._task, description=description, total=self._total, completed=self._done, status=status)
        self._occasionally(f"{description}: {status}")

    def _occasionally(self, line: str) -> None:
        if self._bar.disable and time.monotonic() - self._last_line >= LINE_INTERVAL_S:
            self._console.print(line)
            self._last_line = time.monotonic()
