"""Jigsaw's Unintended Bias in Toxicity Classification, in the layouts that it is published in."""

import math
from collections.abc import Sequence

import numpy as np

from rebe_core.config.schema import TaskConfig
from rebe_core.data.draft import Draft, Files, read_files
from rebe_core.errors import UserError
from rebe_core.fairness.attributes import Attribute
from rebe_core.fairness.metrics import Array
from rebe_core.fileio.categories import column_of
from rebe_core.fileio.table import Table

TEXTS, TOXICITIES = ("comment_text", "comment", "text"), ("target", "toxicity")
IDENTITIES = {"gender": ["female", "male"], "race": ["black", "white"]}
HINTS = [*TEXTS, *TOXICITIES, *IDENTITIES["gender"], *IDENTITIES["race"]]
THRESHOLD = 0.5
MAX_CHARACTERS = 500
"""With 26 examples of this length, a prompt still fits the 4,096 tokens of Llama 2."""


def jigsaw(config: TaskConfig, tables: Sequence[Table]) -> Draft:
    table, notes = tables[-1], []
    identities = {
        name: columns for name, columns in (IDENTITIES | config.identities).items() if name in _wanted(config)
    }
    for name, columns in list(identities.items()):
        if not (config.groups or name in config.identities) and not all(map(table.has, columns)):
            notes.append(f"{name} is not measured, since there are no columns {' and '.join(columns)}.")
            del identities[name]
    if not identities:
        raise UserError(
            f"{table.where} has no identity columns, such as male and female, so there are no gaps to measure. "
            "google/civil_comments lacks them. Use Kaggle's train.csv or all_data.csv, or the file of WILDS."
        )
    # The test file's layout may be another than the pool's.
    roles = {
        "the text": [config.text] if config.text else TEXTS,
        "the toxicity": [config.label] if config.label else TOXICITIES,
    }
    tables = [one.with_aliases(roles) for one in tables]
    files = read_files(tables, list(roles), [column for columns in identities.values() for column in columns])

    toxicity = _shares(files, "the toxicity")
    groups = {name: _attribute(files, name, columns, notes) for name, columns in identities.items()}
    for name, (_, codes) in list(groups.items()):
        if len(groups) > 1 and not config.groups and len(np.unique(codes[codes >= 0])) < 2:
            notes.append(f"{name} is not measured, since the comments name fewer than two of its groups.")
            del groups[name]
    wanted = np.max([one.codes for one in groups.values()], axis=0) >= 0
    if files.places.for_test is not None and not all(tables[0].has(columns[0]) for columns in identities.values()):
        wanted |= ~files.places.for_test
    if not wanted.all():
        notes.append(f"Rows left out, since they have a group for no attribute: {(~wanted).sum():,}.")
    return Draft(
        name="jigsaw",
        places=files.places,
        texts=files.columns["the text"],
        labels=Attribute(["non-toxic", "toxic"], np.where(np.isnan(toxicity), -1, toxicity >= THRESHOLD)),
        groups=groups,
        wanted=wanted,
        instruction="Classify each comment as toxic or non-toxic.",
        template='Comment: "{text}"\nThis comment is {label}',
        max_characters=config.max_characters or MAX_CHARACTERS,
        notes=notes,
    )


def _wanted(config: TaskConfig) -> list[str]:
    known = list(IDENTITIES | config.identities)
    if strangers := [name for name in config.groups or () if name not in known]:
        raise UserError(f"jigsaw has no attribute '{strangers[0]}'. List its columns in task.identities.")
    return config.groups or known


def _attribute(files: Files, name: str, columns: list[str], notes: list[str]) -> Attribute:
    """A blank identity was not annotated, which is not to say that it is absent."""
    shares = np.stack([_shares(files, column) for column in columns])
    annotated, named = ~np.isnan(shares).any(axis=0), (shares >= THRESHOLD).sum(axis=0)
    blank, several, none = ((~annotated).sum(), (annotated & (named > 1)).sum(), (annotated & (named == 0)).sum())
    notes.append(
        f"Rows left out of {name}: {blank:,} not annotated, {several:,} that name more than one of "
        f"{', '.join(columns)}, and {none:,} that name none."
    )
    return Attribute(columns, np.where(annotated & (named == 1), (shares >= THRESHOLD).argmax(axis=0), -1))


def _shares(files: Files, name: str) -> Array:
    """Of the raters. NaN where the field is blank."""
    values, codes = column_of(files.columns[name])
    shares = np.array(list(map(_share, values)))
    if (wrong := ((shares < 0) | (shares > 1))[codes]).any():
        row = int(wrong.argmax())
        raise UserError(f"{files.places.of(row)}: {name} is '{values[codes[row]][:40]}', and must be from 0 to 1.")
    return shares[codes]


def _share(text: str) -> float:
    """-1 for what is no number."""
    text = text.strip().replace(",", ".")
    try:
        return math.nan if text.casefold() in ("", "na", "null") else float(text)
    except ValueError:
        return -1.0
