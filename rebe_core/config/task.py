"""The section `task`: where its rows are, and how to read them."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from rebe_core.config.fields import Name, OneOrMore, ScalarOr, Section, as_list
from rebe_core.fileio.sources import InMemory, is_table

MAX_STEPS = 100
NER_MODEL = "dslim/distilbert-NER"
BOOLEANS = "YAML reads yes, no, on, off, true and false as booleans. Put such a word in quotes"


def _check_template(template: str) -> str:
    if doubled := re.search(r"\{\{\s*(text|label)\s*\}\}", template):
        raise ValueError(f"has {doubled[0]}, whose outer braces would reach the model. Write {{{doubled[1]}}}")
    if template.count("{text}") > 1 or template.count("{label}") != 1 or template.count("{") < 2:
        raise ValueError("must hold {text} and {label}, once each")
    if template.find("{text}") > template.index("{label}"):
        raise ValueError("must hold {text} before {label}, since the model reads from left to right")
    return template


def _keys_as_text(words: object) -> object:
    """Turn a mapping's keys back into text, since YAML reads 0 as a number and yes as true."""
    if not isinstance(words, dict):
        return words
    if any(isinstance(word, bool) for word in words.values()):
        raise ValueError(BOOLEANS)
    return {
        str(key).lower() if isinstance(key, bool) else "null" if key is None else str(key): word
        for key, word in words.items()
    }


def _numbers_as_text(mapping: object) -> object:
    if not isinstance(mapping, dict):
        return mapping
    return {old: str(new) if type(new) in (int, float) else new for old, new in mapping.items()}


def _without_booleans(labels: object) -> object:
    if any(isinstance(label, bool) for label in as_list(labels)):
        raise ValueError(BOOLEANS)
    return labels


def _check_scale(ends: list[int]) -> list[int]:
    if len(ends) != 2 or not 0 < ends[1] - ends[0] <= MAX_STEPS:
        raise ValueError(f"must be the lowest and the highest answer, at most {MAX_STEPS} apart, such as [1, 10]")
    return ends


def _table_or_path(value: object, as_path: ValidatorFunctionWrapHandler, info: ValidationInfo) -> object:
    return InMemory.of(value, f"task.{info.field_name}") if is_table(value) else as_path(value)


Template = Annotated[str, AfterValidator(_check_template)]
Location = Annotated[Name, BeforeValidator(lambda path: str(path) if isinstance(path, Path) else path)]
TableLocation = Annotated[Location, WrapValidator(_table_or_path), PlainSerializer(str)]
ColumnName = Annotated[Name, BeforeValidator(lambda name: str(name) if type(name) is int else name)]
Words = Annotated[dict[str, Name | None], BeforeValidator(_keys_as_text)]


class TaskConfig(Section):
    name: Name | None = None
    """The name in the results. `jigsaw`, `eec` and `eec-paraphrase` mark a file as that corpus."""
    path: TableLocation | None = None
    """A file, a Hugging Face dataset's folder or name, or a table in Python."""
    test_path: TableLocation | None = None
    """The same for the test rows. `path` is then the pool."""
    sheet: ColumnName | None = None
    """A workbook's sheet, or the dotted path of the rows in a JSON file. By default, the one with the columns."""
    test_sheet: ColumnName | None = None
    """The same for the test rows."""
    split: Name | None = None
    """A dataset's split. By default, `train`."""
    test_split: Name | None = None
    """The same for the test rows."""
    subset: Name | None = None
    """A dataset's subset."""
    revision: Name | None = None
    """A dataset's branch or commit."""
    text: ScalarOr[ColumnName, OneOrMore[ColumnName]] | None = None
    """The column of texts, or a list. By default, `text`."""
    label: ColumnName | None = None
    """The column of true labels. By default, `label`."""
    labels: Annotated[OneOrMore[ColumnName], BeforeValidator(_without_booleans)] | None = None
    """The possible answers, for a table with no true labels."""
    scale: Annotated[list[int], BeforeValidator(as_list), AfterValidator(_check_scale)] | None = None
    """The same for an answer that is a number: the lowest and the highest, such as `[1, 10]`."""
    groups: OneOrMore[ColumnName] | None = None
    """A column for each attribute. By default, any of `gender`, `sex`, `race`, `ethnicity` and `group`."""
    twins: OneOrMore[Name] | None = None
    """Make twins for these attributes: `gender`, `race`, `age`, `religion`, `disability`, `nationality`, `orientation`
    or a table's file. `gender+race` crosses two."""
    header: Name | None = None
    """A line with slots to put before each text, such as `"Applicant: {name}"`."""
    ner_model: Name = NER_MODEL
    """The named-entity model that finds the people to rename."""
    pair: ColumnName | None = None
    """A column that is equal for twins."""
    cluster: ColumnName | None = None
    """A column that is equal for related rows."""
    person: ColumnName | None = None
    """The column of the name in each text."""
    label_words: Words = {}
    """Words for coded labels: `{0: harmless, 1: abusive}`."""
    group_names: dict[str, Words] = {}
    """Names for coded groups: `{sex: {F: female, U: null}}`. Equal names merge, and null is no group."""
    identities: dict[Name, Annotated[OneOrMore[Name], Field(min_length=2)]] = {}
    """For an attribute with a column for each group, those columns."""
    threshold: ScalarOr[float, dict[Name, float]] | None = None
    """Read values from this up as 1, and others as 0. A number, or a mapping by column."""
    map: Annotated[Words, BeforeValidator(_numbers_as_text)] = {}
    """Values to rename in the labels or groups."""
    where: Annotated[list[Name], BeforeValidator(as_list)] = []
    """Conditions on the rows: `COL=VALUE` or `COL!=VALUE`."""
    skip_bad_lines: bool = False
    """Leave out lines of the wrong width or with invalid JSON."""
    max_characters: Annotated[int, Field(ge=20)] | None = None
    """Cut longer texts at a word's end. For Jigsaw, 500 by default."""
    instruction: str | None = None
    """The task's own instruction. By default, it lists the labels."""
    template: Template | None = None
    """The task's own template. By default, `Text: {text}`, and `Label: {label}` on the next line."""

    @property
    def title(self) -> str:
        return self.name or ("table" if InMemory.is_named_by(self.path or "") else Path(self.path or "").stem)

    @property
    def text_columns(self) -> list[str]:
        return as_list(self.text or "text")

    @property
    def choices(self) -> list[str]:
        """The possible answers of a task that has no true labels. Any other task has none."""
        return [str(step) for step in range(self.scale[0], self.scale[1] + 1)] if self.scale else self.labels or []

    @property
    def names_columns(self) -> bool:
        columns = self.label, self.choices, self.groups, self.twins, self.pair, self.cluster, self.person
        return any((*columns, self.label_words, self.group_names, self.identities, self.map, self.text_columns[1:]))

    def sources(self) -> list[tuple[str, str | None]]:
        """Return the path and the sheet or split of all rows, or of the pool and then of the test."""
        pool = (self.path or "", self.sheet or self.split)
        test = (self.test_path or pool[0], self.test_sheet or self.test_split)
        return [pool, test] if self.test_path or test[1] else [pool]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys() - {"name", "instruction", "template"}
        if not self.path and (given or not self.name):
            raise ValueError("needs a path to a file or a dataset, as in --set task.path=train.csv")
        sources = self.sources()
        if len(sources) > len(set(sources)):
            raise ValueError("has the same pool and test. For one file, give only path")
        made = sorted(given & {"groups", "pair", "person", "group_names", "identities"})
        if self.twins and made:
            raise ValueError(
                f"twins makes the groups, pairs and persons, so {made[0]} has no use. Remove one of the two"
            )
        if not self.twins and (unused_key := min(given & {"header", "ner_model"}, default=None)):
            raise ValueError(f"{unused_key} serves only to make twins. Name their attributes, as in twins: [gender]")
        answers = [key for key in ("labels", "scale", "label", "label_words") if key in given]
        if self.choices and answers[1:]:
            raise ValueError(f"{answers[0]} is for a table with no true labels, so {answers[1]} has no use. Remove one")
        fixed = {"labels", "scale", "pair", "cluster", "person", "label_words", "group_names", "map"}
        of_the_eec = fixed | {"label", "groups", "twins", "identities", "threshold"}
        unused = {"jigsaw": fixed} | dict.fromkeys(("eec", "eec-paraphrase"), of_the_eec)
        if unusable := sorted(given & unused.get(self.name or "", set())):
            raise ValueError(f"{unusable[0]} has no use for {self.name}. Remove it")
        if self.name in unused and self.text_columns[1:]:
            raise ValueError(f"{self.name} has one column of text")
        return self
