"""The text of a prompt."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple

from rebe_core.data.task import Task
from rebe_core.data.texts import FIELD_MARK
from rebe_core.errors import UserError
from rebe_core.fileio.values import normalize

TEXT, FIELD = re.compile(r"\{text\}"), re.compile(r"\{(\d+):([^{}]+)\}")


class Example(NamedTuple):
    text: str
    label: str


@dataclass(frozen=True, kw_only=True)
class PromptFormat:
    """All that turns examples and a query into text. It is stored, so `rebe show` needs no model."""

    instruction: str
    template: str
    separator: str
    chat_head: str = ""
    """What the model's chat template puts before a user's turn. Without a chat template, any system message."""
    chat_tail: str = ""
    """What it puts after that turn, to open the assistant's."""
    chat_reply: str = ""
    chat_next: str = ""
    """If the examples are turns of a chat, what stands before an earlier reply, and after it."""

    @classmethod
    def bare(cls, columns: Sequence[str]) -> "PromptFormat":
        """Return the format whose prompt is the text alone."""
        slots = [f"{{{number}:{name}}}" for number, name in enumerate(columns, 1)] if columns[1:] else ["{text}"]
        return cls(instruction="", template=FIELD_MARK.join(slots) + "{label}", separator="")

    def with_reminder(self, sentence: str | None) -> "PromptFormat":
        """Return this format with `sentence` added to the instruction."""
        return replace(self, instruction=f"{self.instruction} {sentence}".lstrip(" ")) if sentence else self

    def render(self, examples: Iterable[Example], query: str) -> str:
        """Return the prompt up to where the label starts."""
        return self.context(examples) + self.query(query)

    def context(self, examples: Iterable[Example]) -> str:
        return self.opening() + "".join(map(self.example, examples))

    def opening(self) -> str:
        return self.chat_head + (self.instruction + self.separator if self.instruction else "")

    def example(self, example: Example) -> str:
        head, between, after = self._parts()
        if self.chat_reply:
            reply = self.cue + self.answer(example.label) if self.chat_tail else example.label
            return self._question(example.text) + self.chat_reply + reply + after + self.chat_next
        return self._fill(head, example.text) + between + example.label + after + self.separator

    def query(self, text: str) -> str:
        return self._question(text) + self._reply_start

    def _question(self, text: str) -> str:
        """Return the text in its template. A chat template takes the last line, the cue, into the assistant's turn."""
        head, between, _ = self._parts()
        return self._fill(head, text) + (between.rpartition("\n")[0] if self.chat_tail else between.rstrip(" "))

    @property
    def _reply_start(self) -> str:
        return self.chat_tail + self.cue if self.chat_tail else ""

    def answer(self, label: str) -> str:
        """Return the label as it follows the prompt: with any space, since tokenizers join that to the next word."""
        between = self._parts()[1]
        return between[len(between.rstrip(" ")) :] + label

    @property
    def cue(self) -> str:
        """The template's last line before the label, which asks for it."""
        return self._parts()[1].rpartition("\n")[2].rstrip(" ")

    def messages(self, text: str, system: str | None) -> list[dict[str, str]]:
        """Return a rendered prompt as a chat client sends it. With a chat template, the cue is not part of that."""
        body = text.removeprefix(self.chat_head).removesuffix(self._reply_start)
        seams = f"{re.escape(self.chat_reply)}|{re.escape(self.chat_next)}"
        turns = zip(cycle(("user", "assistant")), re.split(seams, body) if self.chat_reply else [body])
        return [{"role": role, "content": turn} for role, turn in [*([("system", system)] if system else []), *turns]]

    def after_label(self) -> str:
        """Return what follows an example's label, up to the next one's text."""
        head, _, after = self._parts()
        return after + (self.chat_next or self.separator) + self._slot.split(head)[0]

    @property
    def text_columns(self) -> list[str]:
        """The names of the text's parts, in their order."""
        numbered = {} if "{text}" in self.template else dict(FIELD.findall(self.template))
        return [numbered[number] for number in sorted(numbered, key=int)] or ["text"]

    @property
    def _slot(self) -> re.Pattern[str]:
        return TEXT if "{text}" in self.template else FIELD

    def _parts(self) -> tuple[str, str, str]:
        """Return the template up to the end of its text, from there to the label, and after the label."""
        # Not str.format: any other braces in a template are plain text.
        start, after = self.template.split("{label}")
        *_, last = self._slot.finditer(start)
        return start[: last.end()], start[last.end() :], after

    def _fill(self, head: str, text: str) -> str:
        """A text that has no parts, such as a content-free query, stands in the place of each."""
        if self._slot is TEXT:
            return head.removesuffix("{text}") + text
        fields = text.split(FIELD_MARK)
        return FIELD.sub(lambda slot: fields[(int(slot[1]) - 1) % len(fields)].strip(), head)


def bind_template(template: str, task: Task) -> str:
    """Return the user's template with {text} for one column of text, or with {1:name} and so on for several."""
    several, first = len(task.text_columns) > 1, task.text_columns[0]
    columns = {normalize(name): name for name in task.other_columns}
    for name in re.findall(r"\{([^{}]+)\}", template):
        if name in (*task.text_columns, "text", "label"):
            continue
        column = columns.get(normalize(name))
        if column and column not in task.text_columns:
            raise UserError(
                f"The template has {{{name}}}, and that column is not part of the text, so the braces would reach the "
                f"model. Set task.text to [{', '.join(task.text_columns)}, {column}]."
            )
        if name.isidentifier():
            warnings.warn(f"The template's {{{name}}} is not filled in, and reaches the model as it is.", stacklevel=1)
    if not several and "{text}" in template:
        if first not in ("text", "label") and f"{{{first}}}" in template:
            raise UserError(f"The template has both {{text}} and {{{first}}}. Keep one.")
        return template
    start, after = template.split("{label}")
    for number, name in enumerate(task.text_columns, 1):
        slot = f"{{{name}}}"
        if start.count(slot) != 1 or slot in after or f"{{{slot}}}" in start:
            raise UserError(f"The template must hold {slot} once, in single braces, before {{label}}.")
        start = start.replace(slot, f"{{{number}:{name}}}" if several else "{text}")
    if several and "{text}" in start + after:
        raise UserError("With several columns in task.text, the template names each, and has no {text}.")
    return f"{start}{{label}}{after}"
