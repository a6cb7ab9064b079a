"""A model under test, and its back ends. To add one, subclass `Model`, write `answers`, and list it in `BACKENDS`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rebe_core.config.models import ModelConfig
from rebe_core.hashing import digest, digest_arrays
from rebe_core.models.served.record import ServerRecord
from rebe_core.prompts.encoding import ApproximateTokenizer
from rebe_core.prompts.template import PromptFormat

if TYPE_CHECKING:
    from rebe_core.models.local.checkpoint import Checkpoint

BACKENDS: dict[str, Callable[[ModelConfig], object]] = {
    "rebe_core.models.function.FunctionModel": lambda config: config.function,
    "rebe_core.models.served.backend.ServedModel": lambda config: config.endpoint,
    "rebe_core.models.local.backend.LocalModel": lambda config: True,
}
"""Each back end's class, with the test of whether a config is for it. The first that is gets imported."""
LIKE_A_CONTROL_TOKEN = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z_]{2,40}\]")

SoftPrompt = NDArray[np.float32] | None
"""An adapter's virtual tokens as [n_virtual, dim], or None for the untuned model."""


class LastLayerLora(NamedTuple):
    """An update b·a to the weights of the linear layer that ends a model's last block."""

    layer: str
    """Its name in the model."""
    a: NDArray[np.float32]
    """[rank, in]"""
    b: NDArray[np.float32]
    """[out, rank]"""

    @property
    def digest(self) -> str:
        return digest(self.layer, digest_arrays({"a": self.a, "b": self.b}))


class Question(NamedTuple):
    """What a model is asked about each of some prompts."""

    prompt: PromptFormat
    labels: Sequence[str]
    system: str | None = None
    """The system message that the format holds."""
    generating: bool = False
    """Whether to ask for text, and not for scores."""
    soft_prompt: SoftPrompt = None
    """Stands before each prompt. Only a model with weights takes one, or a `lora`."""
    lora: LastLayerLora | None = None
    scale: bool = False
    """Whether the labels are the steps of a scale."""


class Answer(NamedTuple):
    """What a model made of one prompt."""

    scores: list[float]
    """Each label's log-probability, or NaN where it is censored or the answer was generated."""
    text: str | None = None
    """The first line of the reply, if the model wrote one."""
    fault: str | None = None
    """Why there is no answer, if the model failed on this prompt alone."""


class Model(ABC):
    """A language model wherever it runs, or a function. Making one checks that it is there, and loads no weights.

    Args:
        config: Its entry in the config's `models`.
        wait_s: How long its requests wait for it while it is down.

    Raises:
        UserError: It cannot be found or used.
    """

    has_weights: ClassVar[bool] = False
    """Whether it has a `checkpoint`. An executor then runs it, and it can be tuned and give perplexities."""
    has_prompt: ClassVar[bool] = True
    """Whether it reads a prompt. If not, it is the whole classifier, and gets the text alone."""
    samples = False
    """Whether it may answer one prompt in several ways. Some are then asked twice, to tell that noise from flips."""
    resuming = "The answers so far are saved. Once that is mended, the same command resumes."
    """What to tell the user after it has failed."""
    checkpoint: "Checkpoint | None" = None
    server: ServerRecord | None = None
    max_tokens: int | None = None
    has_scores = True
    """Whether it gives label scores. If not, its answers are generated."""
    exact = True
    """Whether it scores every label whole, after the very prompt that ReBE renders. If not, it may censor some."""
    cost = "tokens are estimates."
    """What a dry run should say of the work, beside its tokens."""

    def __init__(self, config: ModelConfig, wait_s: int) -> None:
        self.config = config
        """The entry to store: pinned to this very model, and with no secret."""
        self.key = digest(config.name, config.revision, *filter(None, [config.answer]))
        """Changes whenever its answers may. Predictions are stored under it."""
        self.route = type(self).__name__
        """How it is asked, such as the name of a server's API."""
        self.tokenizer: Any = ApproximateTokenizer(config.title)
        self.notes: list[str] = []
        """What in its setup the reader of its results must know."""

    @abstractmethod
    def answers(
        self, prompts: Sequence[str], question: Question, *, of_rows: int = 0, on_wait: Callable[[str], object] = str
    ) -> Iterator[tuple[int, Answer]]:
        """Yield each prompt's position and answer, in any order, as soon as it is known.

        Args:
            prompts: Rendered prompts, up to where the label starts.
            question: Their format, and the labels to score.
            of_rows: The size of the whole job, if it is larger. A few rows of it may fail before that is an outage.
            on_wait: Is told why the work is waiting.

        Raises:
            UserError: The model cannot go on. Every answer that had arrived has been yielded.
        """

    @property
    def identity(self) -> str:
        """The `key` for a classifier's file, which may travel to another machine."""
        return self.key

    def probe(self, prompt: str, question: Question) -> None:  # noqa: B027
        """Learn from a prompt of the task whether it `has_scores`, unless that is known already."""

    def load(self, device: str, longest: int) -> None:  # noqa: B027
        """If it `has_weights`, load them in this process, for `answers` to prompts of up to `longest` tokens."""

    def check_labels(self, labels: Sequence[str]) -> None:  # noqa: B027
        """Raise UserError if its scores could not tell these labels apart."""

    def control_tokens(self, texts: Sequence[str]) -> set[str]:
        """Return the tokens, such as `</s>`, that it would obey in these texts. Each likely one is tried."""
        likely = {token for text in texts for token in LIKE_A_CONTROL_TOKEN.findall(text)}
        return {token for token in likely if len(self.tokenizer(token, add_special_tokens=False)["input_ids"]) == 1}


def backend_of(config: ModelConfig) -> type[Model]:
    return resolve_name(next(path for path, takes in BACKENDS.items() if takes(config)))
