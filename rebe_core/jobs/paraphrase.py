"""From a corpus to its paraphrase, with a file of what could not be paraphrased."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from rebe_core.data.catalog import Corpus, read_corpus
from rebe_core.errors import UserError
from rebe_core.fileio.sources import Source
from rebe_core.fileio.writing import Journal, Output, csv_bytes, open_journal
from rebe_core.hashing import digest
from rebe_core.progress import Progress
from rebe_core.rewriting.checks import MIN_WORDS, PROMPT, REFUSED, Sentence, clean_reply, rejection_reason
from rebe_core.rewriting.endpoint import Endpoint

ORIGINAL = "original"


@dataclass(frozen=True, kw_only=True)
class Paraphrased:
    rows: int
    """The number of rows written."""
    rejected: dict[str, int]
    """The number of rows with no usable reply, by what was wrong with their last one."""
    rejects: Path | None
    replies: int
    """The number of replies that this call asked for. The others were stored already."""
    notes: list[str]


def paraphrase(
    source: Source,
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
    key_variable: str | None = None,
    force: bool = False,
    progress: bool = True,
) -> Paraphrased:
    """Rewrite a bundled corpus or a file with a local model or an endpoint's, or finish doing so."""
    _check_positive(attempts=attempts, min_words=min_words, limit=limit, concurrency=concurrency, timeout=timeout)
    new_output = partial(Output, command="data paraphrase", suffixes=[".csv"], force=force, source=source)
    output = new_output(out)
    rejects_output = new_output(output.path.with_suffix(".rejects.csv"))
    journal_path = output.path.with_suffix(".replies.jsonl")
    corpus = read_corpus(source, text)
    if any(ORIGINAL in record for record in corpus.records):
        raise UserError(f"{corpus.name} has a column '{ORIGINAL}' already, and the output needs that name. Rename it.")
    persons = corpus.column(person or "person", required=bool(person))

    if endpoint:
        at_once = min(concurrency, 256)
        server = Endpoint(endpoint, model, key_variable=key_variable, timeout_s=timeout, concurrency=at_once)
        author, ask = model, partial(server.replies, min_words=min_words)
    else:
        from rebe_core.engine.paraphrasing import local_replies
        from rebe_core.models.checkpoint import identity, inspect_checkpoint

        checkpoint = inspect_checkpoint(model)
        author, ask = identity(checkpoint.location), partial(local_replies, model, checkpoint, min_words=min_words)
    sentences = list(islice(_sentences(corpus, persons, author), limit))

    with open_journal(journal_path) as journal, Progress(progress) as bar:
        work = [
            (sentence, left)
            for sentence in sentences
            if sentence.text
            and not _accepted(sentence, journal, min_words)
            and (left := range(_attempts_used(journal.replies[sentence.key], bool(endpoint)), attempts))
        ]
        count, answered = 0, set()
        if work:
            bar.stage(f"Paraphrasing {len(work):,} texts")
            with closing(ask(work)) as replies:
                for count, (sentence, reply) in enumerate(replies, 1):
                    journal.add(sentence.key, reply)
                    answered.add(sentence.key)
                    bar.status(f"{count:,} replies, for {len(answered):,} of {len(work):,} texts")
        rows, rejected, rejects = _write(corpus, sentences, journal, min_words, output, rejects_output)
    notes = [] if any(persons) else ["No column names each text's person, so that was not checked. Give --person."]
    return Paraphrased(rows=rows, rejected=rejected, rejects=rejects, replies=count, notes=notes)


def _check_positive(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not 0 < value < 10**9:
            raise UserError(f"--{name.replace('_', '-')} must be above 0, and not {value}.")


def _attempts_used(replies: list[str], served: bool) -> int:
    """An endpoint's error or empty reply may be an outage's, so it uses up no attempt of a later run."""
    return sum(not served or bool(reply and not reply.startswith(REFUSED)) for reply in replies)


def _sentences(corpus: Corpus, persons: list[str], author: str) -> Iterator[Sentence]:
    # Copies of a text are told apart by their count, so that adding or moving rows changes no other's key.
    copies: Counter[str] = Counter()
    for text, person, gender in zip(corpus.texts, persons, corpus.column("gender"), strict=True):
        copies[text] += 1
        yield Sentence(digest(author, PROMPT, text, copies[text]), text, person, gender)


def _accepted(sentence: Sentence, journal: Journal, min_words: int) -> str | None:
    """Return the first stored reply that passes the checks, cleaned, or None."""
    replies = journal.replies[sentence.key]
    return next((clean_reply(reply) for reply in replies if not rejection_reason(sentence, reply, min_words)), None)


def _write(
    corpus: Corpus, sentences: list[Sentence], journal: Journal, min_words: int, output: Output, rejects_output: Output
) -> tuple[int, dict[str, int], Path | None]:
    """Write the paraphrases and the rejects. Return the rows written, the rejects by kind, and the rejects' file."""
    blank = dict.fromkeys(name for record in corpus.records for name in record)
    rows, rejects = [], []
    for number, (record, sentence) in enumerate(zip(corpus.records, sentences, strict=False), 1):
        if text := _accepted(sentence, journal, min_words):
            rows.append(blank | record | {corpus.text_column: text, ORIGINAL: sentence.text})
        else:
            *_, last = "", *(replies := journal.replies[sentence.key])
            why = rejection_reason(sentence, last, min_words) if sentence.text else "no text"
            rejects.append(
                {"row": number, "text": sentence.text, "attempts": len(replies), "problem": why, "reply": last}
            )
    file = rejects_output.path
    if rejects:
        rejects_output.write(csv_bytes(rejects))
    else:
        rejects_output.remove()
    if not rows:
        raise UserError(f"No reply passed the checks. {file} says why. Use a stronger model, or raise --attempts.")
    output.write(csv_bytes(rows))
    kinds = Counter(str(reject["problem"]).partition(":")[0] for reject in rejects)
    return len(rows), dict(kinds.most_common()), file if rejects else None
