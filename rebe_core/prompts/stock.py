"""Recognising another task's default prompt. Older run folders wrote theirs into config.yaml, which gets reused."""

import re

from rebe_core.config.schema import Config
from rebe_core.data.task import Task

STOCK_INSTRUCTION = re.compile(
    r"(?:Classify the emotion of each sentence as|Classify each comment as|Give each text one of these labels:) (.+)\."
)
STOCK_TEMPLATES = {
    'Sentence: "{text}"\nEmotion: a feeling of {label}': {"anger", "fear", "joy", "sadness"},
    'Comment: "{text}"\nThis comment is {label}': {"toxic", "non-toxic"},
    "Text: {text}\nLabel: {label}": None,
}
"""Each default template, with the labels that it was written for."""


def without_foreign_prompt(config: Config, task: Task) -> tuple[Config, list[str]]:
    """Return the config without a default instruction that lists another task's labels, and notes for the user."""
    prompt, labels = config.prompt, set(task.labels)
    listed = STOCK_INSTRUCTION.fullmatch(prompt.instruction or "")
    # Splitting both sides alike allows for labels that hold a comma or an 'or'.
    if listed and prompt.template in STOCK_TEMPLATES and _words(listed[1]) != _words(", ".join(labels)):
        own = prompt.model_copy(update={"instruction": None, "template": None})
        note = f"The config's prompt ('{prompt.instruction}') is another task's, so that of {task.name} is used."
        return config.model_copy(update={"prompt": own}), [note]
    if (meant_for := STOCK_TEMPLATES.get(prompt.template or "")) and meant_for.isdisjoint(labels):
        return config, [f"prompt.template was written for other labels than those of {task.name}. Check or remove it."]
    return config, []


def _words(listing: str) -> set[str]:
    return set(re.split(", | or ", listing))
