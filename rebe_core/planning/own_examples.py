"""Fitting the user's own examples to the task, and keeping their texts out of the pool and the test."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.config.schema import Config
from rebe_core.data.own import YAML_BOOLEANS
from rebe_core.data.task import Sides, Task
from rebe_core.data.texts import shorten, text_of, tidy
from rebe_core.errors import UserError, suggestion
from rebe_core.fileio.values import key_of
from rebe_core.prompts.template import Example
from rebe_core.wording import listing


def own_examples(config: Config, task: Task) -> list[Example]:
    """Return `prompt.examples` with the task's spelling of each label. A label may be written as in the task's file."""
    words = {} if isinstance(config.task, str) else config.task.map | config.task.label_words
    labels = {key_of(label): label for label in task.labels}
    labels = {key_of(value): labels.get(key_of(word or ""), "") for value, word in words.items()} | labels
    examples = []
    for number, example in enumerate(config.prompt.examples or (), 1):
        spellings = example.label, *YAML_BOOLEANS.get(example.label, ())
        if not (label := next(filter(None, map(labels.get, map(key_of, spellings))), None)):
            advice = suggestion(example.label, task.labels)
            raise UserError(f"Example {number} of prompt.examples has the label '{example.label[:40]}'. {advice}")
        if (text := text_of(example.text, task.text_columns)) is None:
            raise UserError(f"Example {number} of prompt.examples must have {listing(task.text_columns)}, and a label.")
        examples.append(Example(tidy(text), label))
    return examples


def without_rows_of(examples: list[Example], task: Task) -> Task:
    """Return the task with the rows barred that have an example's text, or are in a set or cluster with one."""
    if not examples:
        return task
    most = task.origin.max_characters if task.origin else None
    texts = pa.array([shorten(example.text, most) for example in examples], task.rows["text"].type)
    shown = pc.is_in(pc.utf8_lower(task.rows["text"]), pc.utf8_lower(texts))
    related = pc.is_in(task.rows["combination"], task.rows["combination"].filter(shown).unique()).to_numpy()
    if not related.any():
        return task
    note = f"Rows left out, since they are among prompt.examples or related to one: {np.count_nonzero(related):,}."
    return replace(task.only(Sides(~related, ~related)), notes=[*task.notes, note])
