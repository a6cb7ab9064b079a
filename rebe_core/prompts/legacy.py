"""Older run folders wrote their task's default prompt into config.yaml, where it outlives a change of the task."""

import re

from rebe_core.config.schema import Config
from rebe_core.data.task import Task

DEFAULT_INSTRUCTION = re.compile(
    r"Classify the emotion of each sentence as (anger, fear, joy or sadness)\."
    r"|Classify each comment as (toxic or non-toxic)\."
    r"|Give each text one of these labels: ((?:(?!\. ).)+)\."
)
DEFAULT_TEMPLATES = {
    'Sentence: "{text}"\nEmotion: a feeling of {label}': {"anger", "fear", "joy", "sadness"},
    'Comment: "{text}"\nThis comment is {label}': {"toxic", "non-toxic"},
    "Text: {text}\nLabel: {label}": set(),
}
"""Each default template, with the labels that it was written for."""


def drop_stale_default_prompt(config: Config, task: Task) -> tuple[Config, list[str]]:
    """Return the config without a default prompt that is no longer its task's, and notes for the user."""
    prompt, labels = config.prompt, set(task.labels)
    if prompt.template not in DEFAULT_TEMPLATES:
        return config, []
    if listed := DEFAULT_INSTRUCTION.fullmatch(prompt.instruction or ""):
        # Splitting both sides alike allows for labels that hold a comma or an 'or'.
        other_labels = _words("".join(listed.groups(""))) != _words(", ".join(labels))
        if other_labels or any(getattr(config.task, key, None) is not None for key in ("instruction", "template")):
            own = prompt.model_copy(update={"instruction": None, "template": None})
            note = f"The config's prompt ('{prompt.instruction}') is an earlier task's, so that of {task.name} is used."
            return config.model_copy(update={"prompt": own}), [note]
    elif prompt.template != task.template and DEFAULT_TEMPLATES[prompt.template].isdisjoint(labels):
        return config, [f"prompt.template is the default of another task than {task.name}. Check or remove it."]
    return config, []


def _words(listing: str) -> set[str]:
    return set(re.split(",? or |, ", listing))
