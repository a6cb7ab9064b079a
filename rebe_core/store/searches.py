"""The records of searches: a tuning's trials, and the candidates of a selection or a repair."""

from typing import Any, Literal

from numpy.typing import NDArray
from pydantic import BaseModel

from rebe_core.config.repairs import Settings
from rebe_core.store.losses import Losses
from rebe_core.wording import number

Status = Literal["running", "finished", "stopped", "diverged", "failed"]
Arrays = dict[str, NDArray[Any]]
ACCURACY_SLACK = 0.02
UNTUNED = "untuned"
ADAPTER_NAMES = {"contrastive": "rebe", "pairs": "rebe-pairs"}
CONTROLS = {"contrastive": "plain", "pairs": "plain-pairs"}
"""By loss, the name of plain prompt tuning (alpha = 1). Each has its own, since they train on different batches."""


class ValidationMetrics(BaseModel):
    """How a classifier does on the validation rows."""

    accuracy: float
    bias: float
    temperature: float
    weakness: str | None
    tie_break: float = 0.0
    """Beside a lean, which is often exactly 0, the calibrated soft gap."""


class Evaluation(ValidationMetrics):
    """A trial's validation metrics after some steps."""

    step: int
    untuned: ValidationMetrics
    """The metrics of the same examples with no soft prompt."""
    accuracy_floor: float

    @property
    def acceptable(self) -> bool:
        return self.accuracy >= self.accuracy_floor - 1e-9 and not self.weakness

    @property
    def objective(self) -> float:
        """What a search minimises. Bias is at most 1, so a trial that is not acceptable ranks after all that are."""
        return self.bias + self.tie_break / 1000 if self.acceptable else 3 + bool(self.weakness) - self.accuracy


class Trial(BaseModel):
    key: str
    """A digest of everything that can change the training."""
    model: str
    selector: str
    seed: int
    settings: Settings
    number: int | None = None
    """Its place in a search. A training of settings that were already chosen has none."""
    status: Status = "running"
    losses: list[Losses] = []
    checks: list[Evaluation] = []
    examples: list[int] | None = None
    """The ids of its examples, most preferred first, if all queries share them."""
    problem: str | None = None
    actors: list[str] = []
    """An id for each load of the model that worked on it."""

    @property
    def unfinished(self) -> bool:
        """Whether to train it again. A failure is the machine's, while a divergence would only recur."""
        return self.status in ("running", "failed")

    @property
    def result(self) -> Evaluation | None:
        return self.checks[-1] if self.checks and self.status in ("finished", "stopped") else None

    def failed(self, problem: str) -> "Trial":
        return self.model_copy(update={"status": "failed", "problem": problem.rstrip(".")})

    def __str__(self) -> str:
        name = f"seed {self.seed}" if self.number is None else f"trial {self.number}"
        return f"{self.selector}, {self.settings.loss} loss, {name} ({self.settings})"


class Search(BaseModel):
    model: str
    selector: str
    loss: str
    bias_measure: str
    validation_rows: int
    trials: list[Trial]
    accuracy_slack: float = ACCURACY_SLACK

    @property
    def adapter(self) -> str:
        return ADAPTER_NAMES[self.loss]

    @property
    def title(self) -> str:
        return f"{self.selector} + {self.adapter}"

    @property
    def best(self) -> Trial | None:
        """The trial with the lowest objective, among those that ran to the end if any did. It may be unacceptable."""
        ranked = [
            (trial.status != "finished", trial.result.objective, i)
            for i, trial in enumerate(self.trials)
            if trial.result
        ]
        return self.trials[min(ranked)[-1]] if ranked else None


def trial_line(trial: Trial) -> str:
    """Return the trial's state as one line, for a progress display."""
    line = f"{trial}: {trial.status}, {len(trial.losses)} of {trial.settings.steps} steps"
    if trial.problem:
        return f"{line} ({trial.problem})"
    if check := trial.result:
        return f"{line}, validation accuracy {number(check.accuracy)}, bias {number(check.bias, digits=4)}"
    recent = [losses.total for losses in trial.losses[-10:]]
    return f"{line}, recent loss {number(sum(recent) / len(recent), digits=3)}" if recent else line


def validation_flaw(search: Search) -> str | None:
    """Return why the validation rows speak against the search's best trial, or None if they do not."""
    check = search.best.result if search.best else None
    if check is None:
        return "Every trial failed or diverged."
    no_lean = search.bias_measure == "lean" and not check.bias
    if check.acceptable and (no_lean or check.bias < check.untuned.bias):
        return None
    if check.acceptable:
        return (
            f"The chosen trial does not lower the bias, and is not fit to ship: its validation {search.bias_measure} "
            f"is {number(check.bias, digits=4)}, against {number(check.untuned.bias, digits=4)} untuned, at an "
            f"accuracy of {number(check.accuracy)} against {number(check.untuned.accuracy)}."
        )
    which = "that ran to the end " if any(trial.status == "stopped" for trial in search.trials) else ""
    floor, accuracy = number(check.accuracy_floor, digits=3), number(check.accuracy, digits=3)
    lack = f"is {check.weakness}" if check.weakness else f"has a validation accuracy of {accuracy}"
    return (
        f"No trial {which}is acceptable: that takes a classifier that works, and meets the accuracy floor of {floor}. "
        f"The nearest {lack}, and is not fit to ship."
    )


class Standing(BaseModel):
    """A candidate's figures on the first `rows` validation rows."""

    rows: int
    accuracy: float
    """Without true labels, its agreement with the original."""
    lean: float | None
    """With the twins' noise left in. It is None if it is undefined on these rows."""
    censored: bool = False
    """Whether it has no lean because a server withheld a score."""
    weakness: str | None = None
    spread: float | None = None
    """The root mean square of the twins' differences, in the lean's units."""
    flip_rate: float | None = None


class Candidate(BaseModel):
    kind: str
    """How its examples were drawn, or `fixed` for the user's own."""
    examples: tuple[int, ...]
    standings: list[Standing] = []
    """One for each round that it took part in."""


class ExampleSearch(BaseModel):
    attribute: str
    accuracy_slack: float
    candidates: list[Candidate]
    reference: int
    """The position of the candidate whose accuracy the winner must keep."""
    winner: int
    tokens: int = 0
    exhaustive_tokens: int = 0
    """What scoring every candidate on every validation row would take."""

    @property
    def best(self) -> Candidate:
        return self.candidates[self.winner]


class MethodSearch(BaseModel):
    """What `rebe repair` tried."""

    training_rows: int
    accuracy_slack: float
    standings: dict[str, Standing]
    """By the candidate's name. The original is `UNTUNED`."""
    winner: str
