"""What changed between two runs' classifiers, in sentences."""

from collections import Counter
from collections.abc import Iterator

from rebe_core.prompts.template import Example
from rebe_core.reporting.edits import marked
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import Cell
from rebe_core.wording import counted, listing

SHOWN_CHARACTERS = 60


def what_changed(old_run: RunFolder, old: Cell, new_run: RunFolder, new: Cell) -> Iterator[str]:
    """Yield a sentence for each setting or text that differs. An edit is written as [-removed-] and {+added+}."""
    (old_settings, old_texts), (new_settings, new_texts) = _setup(old_run, old), _setup(new_run, new)
    for name, before in old_settings.items():
        if before != new_settings[name]:
            yield f"The {name} is {new_settings[name]}, and was {before}."
    for name, before in old_texts.items():
        if before != new_texts[name]:
            was, now = marked(before, new_texts[name])
            removed = "".join(f"[-{text}-]" if edited else text for text, edited in was)
            added = "".join(f"{{+{text}+}}" if edited else text for text, edited in now)
            yield f"The {name} is {added!r}, and was {removed!r}."
    yield from _about_examples(_examples(old_run, old), _examples(new_run, new))


def _setup(run: RunFolder, cell: Cell) -> tuple[dict[str, object], dict[str, str]]:
    record = run.record()
    model = record.models[cell.model]
    settings = {
        "model": f"{model.name} at revision {model.revision}",
        "precision": model.dtype,
        "source of examples": f"{cell.selector} with k={cell.k}",
        "chat format": "turns" if model.prompt.chat_reply else "on" if model.prompt.chat_tail else "off",
        "separator": repr(model.prompt.separator),
        "calibration": record.calibration,
        "repair": cell.adapter or "none",
        "scoring": "generate" if cell.generated else "likelihood",
    }
    texts = {"system message": model.system or "", "instruction": model.prompt.instruction}
    return dict(settings), texts | {"template": model.prompt.template}


def _examples(run: RunFolder, cell: Cell) -> list[Example]:
    rows = {row["row_id"]: Example(row["text"], row["label"]) for row in run.examples().to_pylist()}
    return [rows[row] for row in cell.examples or ()]


def _about_examples(before: list[Example], after: list[Example]) -> Iterator[str]:
    for verb, own, others in (("Added", after, before), ("Removed", before, after)):
        if changed := list((Counter(own) - Counter(others)).elements()):
            shown = listing((f"{text[:SHOWN_CHARACTERS]!r} as {label}" for text, label in changed), 4)
            yield f"{verb} {counted(len(changed), 'example')}: {shown}."
    if before != after and Counter(before) == Counter(after):
        yield "The examples are in another order."
