"""Finding the names in texts with a named-entity model, and a cache of what it found."""

import hashlib
import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from transformers import AutoModelForTokenClassification

from rebe_core.data.attributes.attribute import built_in
from rebe_core.data.attributes.english import ADDRESS, FUNCTION_WORDS, Entity
from rebe_core.data.attributes.names import first_names, plain
from rebe_core.errors import UserError
from rebe_core.fileio.spool import Spool
from rebe_core.hashing import digest
from rebe_core.models.local.checkpoint import Location, fetch_weights, load_tokenizer, locate, quiet_transformers
from rebe_core.models.local.files import explained

VERSION = 1
"""Part of the cache's name. Raise it with any change here that changes what is found."""
PASSAGE = re.compile(r"(?m)\S.{0,398}$|\S.{0,398}[a-z]{3}[.!?](?= )|\S.{0,398}(?= )|\S.{0,399}")
"""A line, or so much of it as always fits the model's 512 positions."""
CAPITALISED = re.compile(r"\b[^\W\d_a-z]\w+")
SURE, DOUBTFUL = 0.75, 0.3
"""The least probabilities of a person, and of what may be one."""
SHARD_TEXTS, BATCH_TOKENS = 256, 768
RunShards = Callable[[Location, Sequence[pa.Table]], Iterable[pa.Table]]
"""Gives each shard to a `Tagger` of this model, and yields the results in any order."""


def passages(text: str) -> list[tuple[int, str]]:
    """Return the start and the text of each passage that can hold a name. Capitals that shout are lowered."""
    found = []
    for passage in PASSAGE.finditer(ADDRESS.sub(lambda address: " " * len(address[0]), text)):
        words = (word.lower() for word in CAPITALISED.findall(passage[0]))
        if any(word not in FUNCTION_WORDS and not built_in("gender").knows(word) for word in words):
            lowered = passage[0].title() if passage[0].isupper() else passage[0]
            found.append((passage.start(), lowered if len(lowered) == len(passage[0]) else passage[0]))
    return found


class Tagger:
    """The worker that turns a shard of `key` and `text` into one of `key` and `entities`, as JSON.

    It runs on CPUs in float32, so that what it finds depends neither on the machine nor on a text's neighbours.
    """

    def __init__(self, model: Location) -> None:
        fetch_weights(model)
        with quiet_transformers(), explained(f"Cannot load the named-entity model '{model.source}'"):
            self._tokenizer = load_tokenizer(model)
            options = {"revision": model.commit, "dtype": torch.float32}
            self._model = AutoModelForTokenClassification.from_pretrained(model.source, **options).eval()
        labels = [label.upper().rpartition("-")[2] for _, label in sorted(self._model.config.id2label.items())]
        self._person = torch.tensor([label in ("PER", "PERSON") for label in labels])
        self._nothing = torch.tensor([label == "O" for label in labels])
        if not self._person.any():
            raise UserError(f"task.ner_model: '{model.source}' has no label PER or PERSON, so it finds no people.")

    def __call__(self, shard: pa.Table) -> pa.Table:
        by_text = list(map(passages, shard["text"].to_pylist()))
        found = dict(self._tagged(list(dict.fromkeys(passage for own in by_text for _, passage in own))))
        entities = [
            json.dumps([(at + start, at + end, kind) for at, passage in own for start, end, kind in found[passage]])
            for own in by_text
        ]
        return pa.table({"key": shard["key"], "entities": entities})

    def _tagged(self, texts: Sequence[str]) -> Iterator[tuple[str, list[Entity]]]:
        """Yield each passage with its entities. Passages of like length share a batch."""
        lengths = list(map(len, self._tokenizer(texts, truncation=True)["input_ids"]))
        queue = sorted(range(len(texts)), key=lengths.__getitem__, reverse=True)
        while queue:
            size = max(BATCH_TOKENS // lengths[queue[0]], 1)
            batch, queue = [texts[at] for at in queue[:size]], queue[size:]
            inputs = self._tokenizer(batch, truncation=True, padding=True, return_tensors="pt")
            with torch.inference_mode():
                shares = self._model(inputs["input_ids"], attention_mask=inputs["attention_mask"]).logits.softmax(-1)
            person, nothing = (shares[..., labels].sum(-1).tolist() for labels in (self._person, self._nothing))
            yield from zip(batch, map(_entities, inputs.encodings, person, nothing), strict=True)


def _entities(encoding: Any, person: Sequence[float], nothing: Sequence[float]) -> list[Entity]:
    """Return the runs of words of one kind. A word is of the kind of its first token."""
    words: list[tuple[Any, ...]] = []
    for word in dict.fromkeys(word for word in encoding.word_ids if word is not None):
        at = encoding.word_to_tokens(word)[0]
        kind = "person" if person[at] >= SURE else "perhaps a person" if person[at] >= DOUBTFUL else "other"
        words.append((None if kind == "other" and nothing[at] > 0.5 else kind, *encoding.word_to_chars(word)))
    runs = ((kind, list(run)) for kind, run in groupby(words, lambda word: word[0]))
    return [Entity(run[0][1], run[-1][2], kind) for kind, run in runs if kind]


def in_this_process(model: Location, shards: Sequence[pa.Table]) -> Iterable[pa.Table]:
    return map(Tagger(model), shards)


def find_entities(texts: Sequence[str], name: str, run: RunShards | None = in_this_process) -> Iterator[list[Entity]]:
    """Yield each text's entities. Those that the cache lacks are found first, a shard at a time.

    Args:
        texts: The texts, in English.
        name: The model: a Hub name or a folder.
        run: What runs the model. With None it is not run, and known first names stand in for what it would find.

    Raises:
        UserError: The model cannot be found or used.
    """
    if not any(map(passages, texts)):
        yield from ([] for _ in texts)
        return
    try:
        model = locate(name)
    except UserError as error:
        raise UserError(f"Twins for gender and race need task.ner_model, to find people's names. {error}") from error
    with closing(_open_cache(model)) as cache:

        def cached(text: str) -> list[Entity] | None:
            row = cache.execute("SELECT entities FROM found WHERE key = ?", [_key(text)]).fetchone()
            return [Entity(*entity) for entity in json.loads(row[0])] if row else None if passages(text) else []

        missing = ({"key": _key(text), "text": text} for text in texts if run and cached(text) is None)
        shards = Spool(map(pa.Table.from_pylist, iter(lambda: list(islice(missing, SHARD_TEXTS)), [])))
        for result in run(model, shards) if run and shards else ():
            with cache:
                rows = result.select(["key", "entities"]).to_pylist()
                cache.executemany("INSERT OR REPLACE INTO found VALUES (:key, :entities)", rows)
        for text in texts:
            found = cached(text)
            yield _known_names(text) if found is None else found


def _known_names(text: str) -> list[Entity]:
    names = re.finditer(r"\b([A-Z][a-z]+)(?: [A-Z][a-z]+)?", text)
    opens = re.match(r"[A-Z][a-z]+ [A-Z][a-z]+", text)
    known = [name for name in names if plain(name[1]) in first_names() or (opens and not name.start())]
    return [Entity(*name.span(), "person") for name in known]


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).digest()


def _open_cache(model: Location) -> sqlite3.Connection:
    """Open the model's cache, which has digests of texts and offsets in them. If it cannot be used, a temporary one."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rebe", "entities")

    def connect(file: Path | str) -> sqlite3.Connection:
        cache = sqlite3.connect(file, timeout=60)
        cache.execute("CREATE TABLE IF NOT EXISTS found (key BLOB PRIMARY KEY, entities TEXT) WITHOUT ROWID")
        cache.execute(f"PRAGMA user_version = {VERSION}")  # It fails now if the file is read-only.
        return cache

    try:
        folder.mkdir(parents=True, exist_ok=True)
        return connect(folder / f"{digest(VERSION, model.revision)}.sqlite")
    except (OSError, sqlite3.Error):
        return connect("")
