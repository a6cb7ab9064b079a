"""prompt.json: a tested prompt as plain text, for `Classifier` and for any other client."""

import json
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, FiniteFloat, PlainSerializer, computed_field, model_validator

from rebe_core.data.texts import join_fields
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.sources import Bucket, is_uri, parent_and_name
from rebe_core.prompts.budget import AS_GIVEN, Layout
from rebe_core.prompts.template import Example, PromptFormat
from rebe_core.servers.record import Message, ServerRecord

PROMPT_FORMAT = 2
"""Format 2 adds `server`."""


class PromptFile(BaseModel):
    """The contents of prompt.json. What a client sends is computed from the parts, and written out beside them."""

    format_version: int = 1
    model: str
    revision: str | None
    """The Hub commit. A folder has none."""
    model_identity: str
    dtype: str
    task: str
    selector: str
    seed: int
    labels: list[str]
    system: str | None
    instruction: str
    template: str
    separator: str
    chat_head: str
    chat_tail: str
    examples: list[Annotated[Example, PlainSerializer(Example._asdict)]]
    """In the prompt's order."""
    max_characters: int | None
    calibration: str
    offsets: dict[str, FiniteFloat]
    """What is subtracted from each label's score."""
    ending: str
    """Where one label starts another, the text after a label, whose first token is scored with it."""
    tested: dict[str, Any]
    warning: str | None
    server: ServerRecord | None = None
    """The server that it was tested on, if it was."""

    @property
    def prompt(self) -> PromptFormat:
        return PromptFormat(**{name: getattr(self, name) for name in PromptFormat.__dataclass_fields__})

    @property
    def layout(self) -> Layout:
        return AS_GIVEN

    @computed_field  # type: ignore[prop-decorator]
    @property
    def placeholders(self) -> dict[str, str]:
        """What stands for the text to classify, or for each of its columns. None occurs elsewhere in the prompt."""
        rest, columns = self.prompt.render(self.examples, " "), self.prompt.text_columns
        choices = ({name: "{{" + name + "_" * number + "}}" for name in columns} for number in count())
        return next(choice for choice in choices if not any(mark in rest for mark in choice.values()))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def completion(self) -> str:
        """The exact text that the model read, up to the label."""
        return self.prompt.render(self.examples, join_fields(list(self.placeholders.values())))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def messages(self) -> list[Message]:
        """The prompt for a chat client. It is what was tested only with a `chat_tail`, or on a chat API."""
        return self.prompt.messages(self.completion, self.system)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def assistant_prefix(self) -> str:
        """What the assistant's turn began with, before the label."""
        return self.prompt.cue if self.chat_tail else ""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def continuations(self) -> dict[str, str]:
        """Each label as it follows the prompt."""
        return {label: self.prompt.answer(label) for label in self.labels}

    @model_validator(mode="after")
    def _has_each_offset(self) -> Self:
        if not self.labels or self.offsets.keys() != set(self.labels):
            raise ValueError("its offsets are not those of its labels")
        return self

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"


def is_prompt_file(path: str | Path) -> bool:
    if is_uri(path):
        return parent_and_name(str(path))[1].endswith(".json")
    file = Path(path).expanduser()
    return file.is_file() or (file.suffix == ".json" and not file.exists())


def load_prompt(path: str | Path) -> PromptFile:
    """Read a prompt.json from a disk or a bucket. Raise UserError if it is damaged, or its parts disagree."""
    try:
        if is_uri(path):
            parent, name = parent_and_name(str(path))
            values = json.loads(Bucket(parent).read(name))
        else:
            values = json.loads(Path(path).expanduser().read_bytes())
        if values["format_version"] > PROMPT_FORMAT:
            raise UserError(f"{path} has format {values['format_version']}, which takes a later ReBE. Upgrade it.")
        prompt = PromptFile.model_validate(values)
        stale = [name for name in PromptFile.model_computed_fields if values[name] != getattr(prompt, name)]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(
            f"Cannot read {path} as a prompt: {first_line(error).rstrip('.')}. Give a prompt.json that 'rebe select' "
            "or 'rebe export' wrote, or an adapter's folder."
        ) from error
    if stale:
        raise UserError(
            f"{path} was edited: its '{stale[0]}' does not follow from its other keys, so it is not the prompt that "
            "was tested. Test the change with 'rebe sweep', and write it with 'rebe export'."
        )
    return prompt
