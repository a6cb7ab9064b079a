"""Classifying texts, or a table of them, with a prompt.json or an adapter."""

import io
import json
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rebe_core.classifiers.predictor import Label, Predictor, Text, is_answer
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.opening import holds_lines, is_parquet, open_table
from rebe_core.fileio.sources import Source, is_path
from rebe_core.fileio.table import Record
from rebe_core.fileio.writing import Journal, Output, csv_bytes, open_journal, parquet_bytes
from rebe_core.hashing import digest
from rebe_core.models.model import Model
from rebe_core.progress import Progress
from rebe_core.store.classifiers import load_classifier
from rebe_core.wording import counted, listing

PREDICTION = "prediction"
Texts = Mapping[int, Mapping[str, str]]
"""By row number, the text of each column that the prompt reads."""
Answers = dict[int, list[str | float | None]]
"""By row number, the label and then each label's score. What the model did not give is None."""


class Classifier:
    """A prompt.json or an adapter on its model, with the prompt, labels and examples that it was tested with.

    It is ready when its constructor returns, and threads may share it: their calls take turns.

    Args:
        adapter: A prompt.json or an adapter's folder, on a disk or in a bucket.
        model: Where the tested model is now, if it has moved, or the name that a server knows it by. For a repaired
            function, that function or `package.module:name`.
        device: `auto`, `cpu` or `cuda`.
        trust_remote_code: Whether to run the code that comes with the model.
        endpoint: A server to score on. By default, the one that it was tested on, if that takes no key.
        key_variable: The environment variable that holds the key. A key goes only to an `endpoint` that you give.
        concurrency: Requests to the server at a time.

    Raises:
        UserError: The file is damaged or was edited, or the model cannot be used or is not the one that was tested.
    """

    def __init__(
        self,
        adapter: str | Path,
        *,
        model: str | Path | Callable[..., object] | None = None,
        device: str = "auto",
        trust_remote_code: bool = False,
        endpoint: str | None = None,
        key_variable: str | None = None,
        concurrency: int | None = None,
    ) -> None:
        access = {"endpoint": endpoint, "key_variable": key_variable, "concurrency": concurrency}
        classifier = load_classifier(adapter)
        self._predictor = Predictor(
            classifier, adapter, device, name=model, trust_remote_code=trust_remote_code, **access
        )
        self._lock = threading.Lock()

    def __getstate__(self) -> Predictor:
        return self._predictor  # A lock cannot be pickled.

    def __setstate__(self, predictor: Predictor) -> None:
        self._predictor, self._lock = predictor, threading.Lock()

    def predict(self, texts: Iterable[Text]) -> list[Any]:
        """Return each text's predicted label, or on a scale its number. It is empty or NaN if the answer shows none.

        Args:
            texts: A list or column of texts. If the prompt reads several columns, a mapping of them for each row.

        Raises:
            UserError: A text is blank or too long, or the server has an outage.
        """
        return [label for label, _ in self._classify(texts)]

    def scores(self, texts: Iterable[Text]) -> list[dict[str, float]]:
        """Return, for each text, each label's summed log-probability, less any offset, or NaN if it is censored.

        It takes and raises what `predict` does.
        """
        return [scores for _, scores in self._classify(texts)]

    def _classify(self, texts: Iterable[Text]) -> list[tuple[Label, dict[str, float]]]:
        if isinstance(texts, str):
            raise UserError("Give a list of texts. For one text, write [text].")
        if isinstance(texts, Mapping) or hasattr(type(texts), "columns") or hasattr(type(texts), "column_names"):
            raise UserError(f"Give a list or one column of texts, such as table['text'], not a {type(texts).__name__}.")
        numbered = dict(enumerate(texts.to_pylist() if isinstance(texts, pa.Array | pa.ChunkedArray) else texts))
        with self._lock:
            return [answer[1:] for answer in sorted(self._predictor.classify(numbered), key=itemgetter(0))]


def predict(
    adapter: str | Path,
    file: Source,
    out: str | Path | None = None,
    *,
    text: str | None = None,
    model: str | Path | Callable[..., object] | None = None,
    device: str = "auto",
    trust_remote_code: bool = False,
    endpoint: str | None = None,
    key_variable: str | None = None,
    concurrency: int | None = None,
    force: bool = False,
    progress: bool = True,
) -> list[Any]:
    """Classify a table's texts with a prompt.json or an adapter.

    Texts are tidied and cut as the task's were. It uses no Ray, so the table must fit in memory and the model on one
    device. Under `prompt.overflow: trim`, it warns if a long text leaves room for fewer examples than were tested.

    Until `out` is written, each answer is saved in `<out>.progress`, which only you can read and which holds no text.
    The same call then asks only for the texts that have no label yet. It takes no answer of another prompt or model.

    Args:
        adapter: A prompt.json, or an adapter's folder. If its `extra_body` has `[key]`, write the key there in your
            own copy.
        file: A table, or a .txt file with a text on each line.
        out: A .csv, .jsonl or .parquet file for the rows, with `prediction` and each label's log-probability as
            `score_<label>`. In CSV, a field that a spreadsheet would run as a formula gains a leading `'`.
        text: The column to classify, if it is not `text`. A prompt with several columns reads them by their names.
        model: Where the tested model is now, or its name on a server. Another commit, a folder with other files, or
            a folder in place of a Hub name is refused. For a repaired function, that function or
            `package.module:name`.
        device: `auto`, `cpu` or `cuda`.
        trust_remote_code: Run the model's own code.
        endpoint: A server. By default, the one that tested the prompt. A prompt that was tested on a loaded model
            runs on vLLM, SGLang or llama.cpp too, with a warning that the model cannot be checked.
        key_variable: The environment variable that holds the key of `endpoint`.
        concurrency: Requests to the server at a time.
        force: Replace a file that was edited, or that this function did not write.
        progress: Show progress on the terminal.

    Returns:
        Each row's label or number. It is None if the row has no text, or a chat API shows no label.

    Raises:
        UserError: The table cannot be read or has an added column already, `out` may not be replaced, the model is not
            the tested one, or the server has an outage. A text that is too long is an error before any scoring.
    """
    output = None if out is None else Output(out, "predict", [".csv", ".jsonl", ".parquet"], force=force, source=file)
    classifier = load_classifier(adapter)
    fields = classifier.prompt.text_columns
    if text and fields[1:]:
        raise UserError(f"{adapter} reads the columns {listing(fields)}. Give the table those names, and no --text.")
    columns = [text] if text else fields
    table = open_table(file, columns, or_lines=text is None and fields == ["text"] and holds_lines(file))
    records, *texts = table.records(*columns)
    rows = (dict(zip(fields, row, strict=True)) for row in zip(*texts, strict=True))
    wanted = {number: row for number, row in enumerate(rows, 1) if "".join(row.values()).strip()}
    if not wanted:
        raise UserError(f"{table.where} has no text to classify.")
    names = list(dict.fromkeys(name for record in records for name in record))
    added = [PREDICTION, *(f"score_{label}" for label in classifier.labels)]
    records = [dict.fromkeys(names) | record | dict.fromkeys(added) for record in records]
    if output:
        if taken := [name for name in names if name.casefold() in map(str.casefold, added)]:
            raise UserError(
                f"{table.where} has a column '{taken[0]}' already, and the output needs that name. Rename it."
            )
        _contents(output.path, records, file, added)  # What cannot be written is better found before the model works.

    with Progress(progress) as bar, ExitStack() as stack:
        bar.stage("Loading the model")
        access = {"endpoint": endpoint, "key_variable": key_variable, "concurrency": concurrency}
        predictor = Predictor(classifier, adapter, device, name=model, trust_remote_code=trust_remote_code, **access)
        if output:
            journal = stack.enter_context(open_journal(Path(f"{output.path}.progress"), temporary=True))
        else:
            journal = Journal(io.BytesIO())
        author = digest(classifier.key, _served_model(predictor.model, journal))
        for row, answer in _classify(predictor, wanted, author, journal, bar).items():
            records[row - 1] |= dict(zip(added, answer, strict=True))
        if output:
            output.write(_contents(output.path, records, file, added))
    return [record[PREDICTION] for record in records]


def _served_model(model: Model, journal: Journal) -> list[str]:
    """Return what tells a server's model or a function from any other. A loaded model has been checked already."""
    server = model.server
    if server is None:
        return [] if model.has_weights else [model.key]
    if not server.fingerprint:
        return [model.key, server.endpoint]
    # Rounding moves a fingerprint from one probe to the next, so the first that was saved stands for those like it.
    saved = journal.replies["fingerprint"]
    if not any(server.matches(json.loads(fingerprint)) for fingerprint in saved):
        journal.add("fingerprint", json.dumps(server.fingerprint))
    return [model.key, next(one for one in saved if server.matches(json.loads(one)))]


def _classify(predictor: Predictor, texts: Texts, author: str, journal: Journal, bar: Progress) -> Answers:
    """Return each row's answer, asking once for each text that the journal lacks of this `author`."""
    keys = {row: digest(author, text) for row, text in texts.items()}
    answers = {key: json.loads(reply) for key in keys.values() for reply in journal.replies[key]}
    first_rows: dict[str, int] = {}
    for row, key in keys.items():
        first_rows.setdefault(key, row)
    missing = {row: texts[row] for key, row in first_rows.items() if key not in answers}
    if answers:
        bar.say(f"Resuming with {counted(len(answers), 'saved answer')}")
    for row, label, scores in predictor.classify(missing):
        known = (score if math.isfinite(score) else None for score in scores.values())
        answers[keys[row]] = [label if is_answer(label) else None, *known]
        if is_answer(label):  # The lack of one may be the server's fault, so a rerun asks again.
            journal.add(keys[row], json.dumps(answers[keys[row]]))
        bar.status(f"Classified {len(answers):,} of {len(first_rows):,} texts")
    return {row: answers[key] for row, key in keys.items()}


def _contents(target: Path, records: Sequence[Record], source: Source, added: Sequence[str]) -> bytes:
    """Return the bytes of `target`. From Parquet to Parquet, the source's own columns keep their types."""
    if target.suffix.lower() == ".csv":
        return csv_bytes(records)
    if target.suffix.lower() == ".jsonl":
        lines = (json.dumps(record, ensure_ascii=False, default=str) + "\n" for record in records)
        return "".join(lines).encode(errors="backslashreplace")
    if is_path(source) and is_parquet(Path(source).expanduser()):
        table = pq.read_table(Path(source).expanduser())
        for name in added:
            table = table.append_column(name, pa.array(record[name] for record in records))
        return parquet_bytes(table)
    try:
        return parquet_bytes(pa.Table.from_pylist(records))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise UserError(f"These rows cannot be saved as Parquet: {first_line(error)}. Write .jsonl or .csv.") from error
