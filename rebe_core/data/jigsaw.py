"""Jigsaw's Unintended Bias in Toxicity Classification, in the layouts that it is published in."""

from collections.abc import Sequence

import numpy as np

from rebe_core.config.task import TaskConfig
from rebe_core.data.assembly import RawTask
from rebe_core.data.columns import from_identities, read_shares, threshold_of
from rebe_core.errors import UserError
from rebe_core.fairness.sample import Attribute
from rebe_core.fileio.table import Table, read_columns

TEXTS, TOXICITIES = ("comment_text", "comment", "text"), ("target", "toxicity")
IDENTITIES = {"gender": ["female", "male"], "race": ["black", "white"]}
HINTS = [*TEXTS, *TOXICITIES, *IDENTITIES["gender"], *IDENTITIES["race"]]
MAX_CHARACTERS = 500
"""With 26 examples of this length, a prompt still fits the 4,096 tokens of Llama 2."""


def read_jigsaw(config: TaskConfig, tables: Sequence[Table]) -> RawTask:
    notes: list[str] = []
    identities = {} if config.twins else _identities(config, tables[-1], notes)
    # The test file's layout may be another than the pool's.
    roles = {
        "the text": config.text_columns if config.text else TEXTS,
        "the toxicity": [config.label] if config.label else TOXICITIES,
    }
    layout, tables = tables[-1], [table.with_aliases(roles) for table in tables]
    columns = read_columns(tables, list(roles), [name for names in identities.values() for name in names])

    toxicity = read_shares(columns, "the toxicity")
    threshold = threshold_of(next(filter(layout.has, roles["the toxicity"])), config.threshold)
    groups = {
        name: from_identities(columns, name, names, config.threshold, notes) for name, names in identities.items()
    }
    wanted = None
    if groups:
        wanted = np.max([attribute.codes for attribute in groups.values()], axis=0) >= 0
        if not all(tables[0].has(names[0]) for names in identities.values()):  # A pool's file needs no identities.
            wanted |= columns.locations.table_index == 0
        if not wanted.all():
            notes.append(f"Rows left out, since they have a group for no attribute: {(~wanted).sum():,}.")
    return RawTask(
        name="jigsaw",
        locations=columns.locations,
        texts=columns.texts["the text"],
        labels=Attribute(["non-toxic", "toxic"], np.where(np.isnan(toxicity), -1, toxicity >= threshold)),
        groups=groups,
        wanted=wanted,
        instruction="Classify each comment as toxic or non-toxic.",
        template='Comment: "{text}"\nThis comment is {label}',
        max_characters=config.max_characters or MAX_CHARACTERS,
        notes=notes,
    )


def _identities(config: TaskConfig, table: Table, notes: list[str]) -> dict[str, list[str]]:
    """Return the columns of each attribute to measure."""
    known, identities = IDENTITIES | config.identities, {}
    if unknown := [name for name in config.groups or () if name not in known]:
        raise UserError(f"jigsaw has no attribute '{unknown[0]}'. List its columns in task.identities.")
    asked = {*(config.groups or ()), *config.identities}
    for name, names in known.items():
        if name in asked or (not config.groups and all(map(table.has, names))):
            identities[name] = names
        elif not config.groups:
            notes.append(f"{name} is not measured, since there are no columns {' and '.join(names)}.")
    if not identities:
        raise UserError(
            f"{table.where} has no identity columns, such as male and female, so there are no gaps to measure. "
            "google/civil_comments lacks them. Use Kaggle's train.csv or all_data.csv, or the file of WILDS. Or set "
            "task.twins: [gender], and ReBE makes the groups by editing the comments."
        )
    return identities
