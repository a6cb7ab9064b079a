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
from rebe_core.paraphrasing.checks import MIN_WORDS, PROMPT, REFUSED, Sentence, Work, clean_reply, rejection_reason
from rebe_core.paraphrasing.endpoint import Endpoint
from rebe_core.progress import Progress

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
    """Rewrite each text with the prompt of the paper's Table 6, which gave it to GPT-3.5-Turbo. The same call resumes.

    A reply loses its outer quotes and any stock introduction. It is accepted if it:

    - has no word that starts with joy, fear, sadness or anger;
    - is one paragraph that ends a sentence, of `min_words` to 80 words, or to twice `min_words` if that is more;
    - keeps the person's name, and adds no pronoun at odds with the column `gender`.

    Args:
        source: A bundled corpus, or a table.
        out: A CSV file for the rows that pass, with the old text as `original`. Beside it, `<name>.rejects.csv` has
            the others with their last reply and its fault, and `<name>.replies.jsonl` has every reply.
        model: The name of the endpoint's model, or a local instruct model. That runs where the executor `auto` puts
            it, at temperature 0.7 with top-p 0.95.
        endpoint: An OpenAI-compatible API, which has been tested against a local server only. Redirects are refused.
            A private certificate authority goes in SSL_CERT_FILE or REQUESTS_CA_BUNDLE. After a time-out, a lost
            connection, a 429 or a server error, a request is tried six times, honouring a Retry-After of up to two
            minutes. A text that it fails on while it answers others is rejected, and the next call asks again.
        text: The column of texts. By default, `text` or `sentence`.
        person: The column of the name that must stay. By default, `person`.
        attempts: Replies for a text before it is rejected. A later call with more asks only for the rejects.
        min_words: The fewest words of a reply.
        limit: Rewrite only this many first rows.
        concurrency: Requests to the endpoint at a time.
        timeout: Seconds to wait for the endpoint's answer.
        key_variable: The environment variable that holds the endpoint's key. Without it, no key is sent.
        force: Replace a file that was edited, or that this function did not write.
        progress: Show progress on the terminal.

    Returns:
        The count of `rows` written, those `rejected` by reason, the path of the `rejects`, the count of new `replies`,
        and `notes`.

    Raises:
        UserError: The source cannot be read, an output may not be replaced, no reply passes, or the endpoint has an
            outage. The replies so far are saved.
    """
    sizes = {
        "attempts": attempts,
        "min-words": min_words,
        "limit": limit,
        "concurrency": concurrency,
        "timeout": timeout,
    }
    for name, size in sizes.items():
        if size is not None and not 0 < size < 10**9:
            raise UserError(f"--{name} must be above 0, and not {size}.")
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
        from rebe_core.models.local.checkpoint import identity, inspect_checkpoint
        from rebe_core.paraphrasing.local import local_replies

        checkpoint = inspect_checkpoint(model)
        author, ask = identity(checkpoint.location), partial(local_replies, model, checkpoint, min_words=min_words)
    sentences = list(islice(_sentences(corpus, persons, author), limit))

    with open_journal(journal_path) as journal, Progress(progress) as bar:
        work = _work_left(sentences, journal, attempts, min_words, served=bool(endpoint))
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


def _work_left(sentences: list[Sentence], journal: Journal, attempts: int, min_words: int, *, served: bool) -> Work:
    work = []
    for sentence in sentences:
        used = journal.replies[sentence.key]
        if served:  # An error or an empty reply may be an outage's, so it uses up no attempt of a later run.
            used = [reply for reply in used if reply and not reply.startswith(REFUSED)]
        if sentence.text and len(used) < attempts and not _accepted(sentence, journal, min_words):
            work.append((sentence, range(len(used), attempts)))
    return work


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
            replies = journal.replies[sentence.key]
            last = replies[-1] if replies else ""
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
