"""Finding the label or the number in what a model wrote. Audits, served models and functions all read it here."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from rebe_core.errors import UserError
from rebe_core.fileio.values import PLAIN_NUMBER, key_of, number_of

REFUSAL_MARK = "(refused)"
"""The start of what is stored for a reply that the API's own fields mark as a refusal. The API's reason follows."""
UNREADABLE_MARK = "(unreadable)"
"""The same for a reply that gives several answers, has none in its fields, or ends while it is reasoning."""
DENIALS = {"no", "not", "non", "nor", "never", "neither", "cannot", "unable", "without", "t"}
"""The last is what remains of n't."""
DENIALS |= {"sorry", "refuse", "decline", "apologize", "apologise", "unreadable"}

LABEL_FIELDS = (
    *("label", "answer", "prediction", "output", "class", "classification", "category", "result", "response"),
    *("sentiment", "emotion", "decision", "verdict", "recommendation"),
)
NUMBER_FIELDS = ("score", "rating")
ASIDE = re.compile(r"reason|expla|rationale|justif|thought|analysis|confiden|certain|probab|note|comment|(\b|_)id\b")
"""The names of fields that stand beside an answer."""

THOUGHTS = re.compile(
    r"<(think|thinking|thought|reasoning|scratchpad)>.*?(</\1>|\Z)|\[THINK\].*?(\[/THINK\]|\Z)",
    re.DOTALL | re.IGNORECASE,
)
THOUGHTS_END = re.compile(r"</think>|<\|channel\|>final<\|message\|>")
"""A chat template may open the reasoning itself, so that a reply shows only its end."""
FENCE = re.compile(r"(?m)^```\w*[ \t]*\r?$")
JSON_FIELD = re.compile(
    r"""["']([\w -]{1,40})["']\s*:\s*(\[\s*)?("(?:[^"\\]|\\.)*+"|'[^']*'|[-+\w.]+(?=\s*[],}]))(?(2)\s*\])"""
)
"""It also finds the fields of JSON that was cut off, and of a Python dict."""
TAG = re.compile(r"<([\w-]{1,40})>([^<]*)</\1>|\\(boxed)\{([^{}]*)\}")
LEAD_IN = re.compile(
    rf"""\#+\ | (?P<bold>\*{{1,2}}|__)?(?P<name>(final\ )?({"|".join(LABEL_FIELDS + NUMBER_FIELDS)}))
    (?(bold)(:(?P=bold)|(?P=bold):)|:)""",
    re.IGNORECASE | re.VERBOSE,
)
CLOSING = dict(zip("*_`\"'\u2018\u201c\u00ab[(", "*_`\"'\u2019\u201d\u00bb])", strict=True))
MOST_LAYERS = 12
MARKUP = re.compile(r"[{}]|</|<think|```", re.IGNORECASE)
SENTENCE_WORDS = 4
AMOUNT = re.compile(
    r"[$\u20ac\u00a3]?(?P<number>[-+]?[\d.,]{0,30}\d(e[-+]?\d+)?)"
    r"\s?(?P<unit>%|percent|points?|pts|stars?|(/|out of)\s?\d+)?",
    re.IGNORECASE,
)
NUMBER_IN_PROSE = re.compile(r"(?<![\w.])-?(?:\d+(?:[.,]\d+)?|\.\d+)(?!\w)")


class Reader:
    """Drops a reply's reasoning, and takes the answer that fills its first line, a JSON field or a tag.

    Args:
        labels: The answers to look for.
        numeric: Whether a number is an answer, with or without a unit.
        any_class: Whether any few words are an answer, since the labels are not known.
        pattern: A regular expression that is tried first. Its first group, or else its match, is the answer.

    Raises:
        UserError: The pattern is not valid.
    """

    def __init__(
        self, labels: Iterable[str] = (), *, numeric: bool = False, any_class: bool = False, pattern: str | None = None
    ) -> None:
        self._keys = set(map(key_of, labels))
        self._numbers = {number for number in map(number_of, self._keys) if not math.isnan(number)}
        self._numeric, self._any_class = numeric, any_class
        try:
            self._pattern = re.compile(pattern) if pattern else None
        except re.error as error:
            raise UserError(f"The answer's pattern {pattern!r} is no regular expression: {error}.") from None

    def read(self, reply: str) -> str | None:
        """Return the reply's answer without its wrapping, or None if it has none, or several."""
        if (self._numeric or self._any_class) and not self._pattern and PLAIN_NUMBER.fullmatch(reply):
            return reply
        answers = self._answers(self._parts(reply))
        return answers[0] if len(answers) == 1 else None

    def gist(self, reply: str) -> str:
        """Return the part of the reply to store, for `named_label` or `number_in`. By default, its first line."""
        parts = self._parts(reply)
        answers = self._answers(parts)
        if len(answers) == 1:
            return next(filter(self._bare, parts)).strip()
        if len(parts) == 1 and parts[0] and not MARKUP.search(parts[0]):
            return parts[0].strip()
        return f"{UNREADABLE_MARK} {' '.join(reply.split())[:200]}" if reply.strip() else ""

    def _answers(self, parts: Sequence[str]) -> list[str]:
        return list({key_of(answer): answer for answer in map(self._bare, parts) if answer is not None}.values())

    def _parts(self, reply: str) -> list[str]:
        """Return the texts in the first place that holds an answer. If none does, those where it should have been."""
        text = FENCE.sub("", without_reasoning(reply)).strip()
        if self._pattern and (found := self._pattern.search(text)):
            return [next(filter(None, found.groups()), "") if found.groups() else found[0]]
        if key_of(reply) in self._keys:
            return [reply]
        first, _, rest = text.partition("\n")
        fields = [(name.casefold(), value) for name, value in _fields(text)]

        def values(*names: str) -> list[str]:
            return [value for name, value in fields if re.split(r"[ _-]", name)[-1] in names and not ASIDE.search(name)]

        final = [value for name, value in fields if name.startswith("final") and not ASIDE.search(name)]
        named = (self._numeric and values(*NUMBER_FIELDS)) or values(*LABEL_FIELDS, "boxed")
        others = [] if named else [value for name, value in fields if not ASIDE.search(name)]
        introduces = self._any_class and rest and first.rstrip().endswith((":", "!"))
        places = (final, [] if introduces else [first], named, others)
        return next(filter(self._answers, places), named or [first])

    def _bare(self, text: str) -> str | None:
        for layer in _layers(text):
            if key_of(layer) in self._keys or number_of(layer) in self._numbers:
                return layer
            if self._numeric and AMOUNT.fullmatch(layer):
                return layer
        return layer if self._any_class and layer and not is_prose(layer) else None


def is_prose(text: str) -> bool:
    """Return whether a text is a sentence or raw markup, and so no name of a class."""
    return len(text.split()) >= SENTENCE_WORDS or bool(MARKUP.search(text))


def without_reasoning(reply: str) -> str:
    """Return what a reply says outside its reasoning. Reasoning that never ends takes the rest of it."""
    return THOUGHTS_END.split(THOUGHTS.sub("", reply))[-1]


def _fields(text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the value of each JSON field, each tag, and each line such as 'Answer: joy'."""
    for name, _, value in JSON_FIELD.findall(text):
        with suppress(ValueError):
            value = json.loads(value) if value.startswith('"') else value
        yield name, value
    for tag, content, box, boxed in TAG.findall(text):
        yield tag or box, content or boxed
    for line in text.splitlines():
        if (lead_in := LEAD_IN.match(line)) and lead_in["name"] and line[lead_in.end() :].strip():
            yield lead_in["name"], line[lead_in.end() :]


def _layers(answer: str) -> Iterator[str]:
    """Yield an answer, and what is left after each layer of quotes, Markdown or lead-in. '(A)' may be a label."""
    for _ in range(MOST_LAYERS):
        answer = answer.strip()
        yield answer
        if lead_in := LEAD_IN.match(answer):
            answer = answer[lead_in.end() :]
        elif len(answer) > 2 and CLOSING.get(answer[0]) == answer[-1]:
            answer = answer[1:-1]
        elif len(answer) > 1 and answer[-1] in ".!":
            answer = answer[:-1]
        else:
            return


def named_label(answer: str, labels: Sequence[str]) -> int:
    """Return the index of the one label that an answer such as 'It is joy' names and does not deny, or else -1."""
    named, rest = labels_and_other_words(answer, labels)
    return named[0] if len(named) == 1 and DENIALS.isdisjoint(rest) and not answer.startswith(REFUSAL_MARK) else -1


def labels_and_other_words(answer: str, labels: Sequence[str]) -> tuple[list[int], list[str]]:
    if answer in labels:  # Labels such as C++ and C# differ only in what `plain_words` drops.
        return [labels.index(answer)], []
    rest, named = f" {plain_words(answer)} ", []
    for index in sorted(range(len(labels)), key=lambda index: -len(labels[index])):
        name = plain_words(labels[index])
        if name and f" {name} " in rest:
            rest = rest.replace(f" {name} ", " ")
            named.append(index)
    return named, rest.split()


def plain_words(text: str) -> str:
    """Return the text's words and symbols in lower case. A sign stays, since -1 and 1 may both be labels."""
    return " ".join(re.findall(r"(?<!\w)[-+](?:\d+|$)|[^\W_]+|[^\w\s!-~\u2010-\u2027]", text.casefold()))


def number_in(answer: str, low: str, high: str) -> float:
    """Return the one number of an answer such as '7.5', 'Score: 7/10' or '7 on a scale of 1 to 10', or else NaN."""
    rest = re.sub(rf"(/|\bout of)\s*{high}\b|(?<![\w.]){low}\s*(to|-|\u2013)\s*{high}\b", " ", answer)
    found = {float(number.replace(",", ".")) for number in NUMBER_IN_PROSE.findall(rest)}
    if len(found) != 1 or answer.startswith((REFUSAL_MARK, UNREADABLE_MARK)):
        return math.nan
    (number,) = found
    return number if float(low) <= number <= float(high) else math.nan
