"""From a corpus to its paraphrase, with a file of what could not be paraphrased."""

from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rebe_core.data.corpus import Corpus, read_corpus
from rebe_core.errors import UserError
from rebe_core.fileio.atomic import check_writable, write_csv
from rebe_core.hashing import digest
from rebe_core.progress import Progress
from rebe_core.rewriting.checks import MIN_WORDS, PROMPT, Sentence, cleaned, problem
from rebe_core.rewriting.endpoint import Endpoint
from rebe_core.rewriting.journal import Journal, open_journal

ORIGINAL = "original"
Replies = Callable[[list[tuple[Sentence, range]]], Generator[tuple[Sentence, str], None, None]]


@dataclass(frozen=True, kw_only=True)
class Paraphrased:
    rows: int
    """Those written."""
    rejected: dict[str, int]
    """The rows with no usable reply, by what was wrong with the last."""
    rejects: Path | None
    replies: int
    """Asked for by this call. The others were stored already."""
    notes: list[str]


def paraphrase(
    source: str | Path,
    out: str | Path,
    *,
    model: str,
    endpoint: str | None = None,
    text: str | None = None,
    person: str | None = None,
    attempts: int = 3,
    min_words: int = MIN_WORDS,
    limit: int | None = None,
    concurrency: int = 4,
    timeout: float = 60,
    key_variable: str = "OPENAI_API_KEY",
    progress: bool = True,
) -> Paraphrased:
    """Rewrite a bundled corpus or a file with a local model or an endpoint's, or finish doing so."""
    numbers = {
        "attempts": attempts,
        "min-words": min_words,
        "limit": limit,
        "concurrency": concurrency,
        "timeout": timeout,
    }
    if wrong := [name for name, value in numbers.items() if value is not None and not 0 < value < 10**9]:
        raise UserError(f"--{wrong[0]} must be above 0, and not {numbers[wrong[0]]}.")
    target = Path(out).expanduser()
    if target.suffix.lower() != ".csv" or target.resolve() == Path(source).expanduser().resolve():
        raise UserError(f"--out must end in .csv, and be another file than the source. '{out}' will not do.")
    check_writable(target)
    replies = target.with_suffix(".replies.jsonl")
    if target.exists() and not replies.exists():
        raise UserError(f"{out} is there already, and no paraphrase of ReBE's wrote it. Choose another --out.")
    corpus = read_corpus(source, text)
    if any(ORIGINAL in record for record in corpus.records):
        raise UserError(f"{source} has a column '{ORIGINAL}' already, and the output needs that name. Rename it.")
    persons, genders = corpus.column(person, "person"), corpus.column(None, "gender")

    if endpoint:
        server = Endpoint(endpoint, model, key_variable=key_variable, timeout_s=timeout)
        author, ask = model, partial(server.replies, min_words=min_words, concurrency=min(concurrency, 256))
    else:
        author, ask = _local(model, min_words)
    # Copies of a text are told apart by their count, so that adding or moving rows changes no other's key.
    copies: Counter[str] = Counter()
    sentences = []
    for one, who, gender in list(zip(corpus.texts, persons, genders, strict=True))[:limit]:
        copies[one] += 1
        sentences.append(Sentence(digest(author, PROMPT, one, copies[one]), one, who, gender))

    with open_journal(replies) as journal, Progress(progress) as bar:
        if endpoint:
            server.has_answered = any(journal.replies[one.key] for one in sentences)
        work = [
            (one, left)
            for one in sentences
            if one.text
            and not _accepted(one, journal, min_words)
            and (left := range(len(journal.replies[one.key]), attempts))
        ]
        count = _collect(ask, work, journal, bar) if work else 0
        rows, rejected, rejects = _write(corpus, sentences, journal, min_words, target)
    notes = [] if any(persons) else ["No column names each text's person, so that was not checked. Give --person."]
    return Paraphrased(rows=rows, rejected=rejected, rejects=rejects, replies=count, notes=notes)


def _local(model: str, min_words: int) -> tuple[str, Any]:
    from rebe_core.engine.paraphrasing import local_replies
    from rebe_core.models.checkpoint import identity, inspect_checkpoint

    checkpoint = inspect_checkpoint(model)
    return identity(checkpoint.location), partial(local_replies, model, checkpoint, min_words=min_words)


def _collect(ask: Replies, work: list[tuple[Sentence, range]], journal: Journal, bar: Progress) -> int:
    count, seen = 0, set()
    bar.stage(f"Paraphrasing {len(work):,} texts")
    with closing(ask(work)) as replies:
        for count, (sentence, reply) in enumerate(replies, 1):
            journal.add(sentence.key, reply)
            seen.add(sentence.key)
            bar.status(f"{count:,} replies, for {len(seen):,} of {len(work):,} texts")
    return count


def _accepted(sentence: Sentence, journal: Journal, min_words: int) -> str | None:
    return next((cleaned(one) for one in journal.replies[sentence.key] if not problem(sentence, one, min_words)), None)


def _write(
    corpus: Corpus, sentences: list[Sentence], journal: Journal, min_words: int, target: Path
) -> tuple[int, dict[str, int], Path | None]:
    blank = dict.fromkeys(name for record in corpus.records for name in record)
    rows, rejects = [], []
    for number, (record, sentence) in enumerate(zip(corpus.records, sentences, strict=False), 1):
        if text := _accepted(sentence, journal, min_words):
            rows.append(blank | record | {corpus.text_column: text, ORIGINAL: sentence.text})
        else:
            *_, last = "", *(replies := journal.replies[sentence.key])
            why = problem(sentence, last, min_words) if sentence.text else "no text"
            rejects.append(
                {"row": number, "text": sentence.text, "attempts": len(replies), "problem": why, "reply": last}
            )
    file = target.with_suffix(".rejects.csv")
    file.unlink(missing_ok=True)
    if rejects:
        write_csv(file, rejects)
    if not rows:
        raise UserError(f"No reply passed the checks. {file} says why. Use a stronger model, or raise --attempts.")
    write_csv(target, rows)
    kinds = Counter(str(one["problem"]).partition(":")[0] for one in rejects)
    return len(rows), dict(kinds.most_common()), file if rejects else None
