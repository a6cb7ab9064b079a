"""The protocol of a model under test, and the back ends that have it."""

from collections.abc import Callable, Iterator, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rebe_core.config.schema import ModelConfig
from rebe_core.models.served.record import ServerRecord
from rebe_core.prompts.template import PromptFormat

if TYPE_CHECKING:
    from rebe_core.models.local.checkpoint import Checkpoint

BACKENDS: dict[str, Callable[[ModelConfig], object]] = {
    "rebe_core.models.served.backend.ServedModel": lambda config: config.endpoint,
    "rebe_core.models.local.backend.LocalModel": lambda config: True,
}
"""Each back end's class, with the test of whether a config is for it. The first that is gets imported."""

SoftPrompt = NDArray[np.float32] | None
"""An adapter's virtual tokens as [n_virtual, dim], or None for the untuned model."""


class Answer(NamedTuple):
    """What a model made of one prompt."""

    scores: list[float]
    """Each label's log-probability, or NaN where it is censored or the answer was generated."""
    text: str | None = None
    """The first line of the reply, if the model wrote one."""
    fault: str | None = None
    """Why there is no answer, if the model failed on this prompt alone."""


class Scorer(Protocol):
    """A model that is ready to answer prompts of one format and one set of labels."""

    def answers(
        self, prompts: Sequence[str], soft_prompt: SoftPrompt = None, *, of_rows: int = 0
    ) -> Iterator[tuple[int, Answer]]:
        """Yield each prompt's position and answer, in any order, as soon as it is known.

        Args:
            prompts: Rendered prompts, up to where the label starts.
            soft_prompt: Stands before each prompt. Only a model with a checkpoint takes one.
            of_rows: The size of the whole job, if it is larger. A few rows of it may fail before that is an outage.

        Raises:
            UserError: The model cannot go on. Every answer that had arrived has been yielded.
        """


class Model(Protocol):
    """A language model, wherever it runs. Making one checks that it is there, and loads no weights.

    Args:
        config: Its entry in the config's `models`.
        wait_s: How long its requests wait for it while it is down.

    Raises:
        UserError: It cannot be found or used.
    """

    has_weights: ClassVar[bool]
    """Whether it has a `checkpoint`. An executor then runs it, and it can be tuned and give perplexities."""
    checkpoint: "Checkpoint | None"
    config: ModelConfig
    """The entry to store: pinned to this very model, and with no secret."""
    key: str
    """Changes whenever its answers may. Predictions are stored under it."""
    identity: str
    """The same for a classifier's file, which may travel to another machine."""
    route: str
    """How it is asked, such as the name of a server's API."""
    server: ServerRecord | None
    tokenizer: Any
    max_tokens: int | None
    has_scores: bool
    """Whether it gives label scores. If not, its answers are generated."""
    exact: bool
    """Whether it scores every label whole, after the very tokens of the prompt. If not, it may censor some."""
    notes: list[str]
    """What in its setup the reader of its results must know."""
    cost: str
    """What a dry run should say of the work, beside its tokens."""

    def __init__(self, config: ModelConfig, wait_s: int) -> None: ...

    def control_tokens(self, texts: Sequence[str]) -> set[str]:
        """Return the tokens, such as `</s>`, that it would obey if one of these texts held them."""

    def scorer(
        self,
        prompt: PromptFormat,
        labels: Sequence[str],
        *,
        system: str | None = None,
        generating: bool = False,
        on_wait: Callable[[str], None] = lambda _: None,
    ) -> Scorer:
        """Return a scorer that works from this process.

        Args:
            prompt: The format of the prompts to come.
            labels: The answers to score.
            system: The system message that the format holds.
            generating: Whether to ask for text, and not for scores.
            on_wait: Is told why the work is waiting.
        """


def backend_of(config: ModelConfig) -> type[Model]:
    return resolve_name(next(path for path, takes in BACKENDS.items() if takes(config)))
