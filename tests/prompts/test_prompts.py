import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rebe_core import UserError
from rebe_core.config.loading import load_config
from rebe_core.data.catalog import load_task
from rebe_core.prompts.budget import Layout, TokenBudget
from rebe_core.prompts.encoding import API_SEAMS, PromptTokenizer, chat_frame, chat_seams
from rebe_core.prompts.template import Example, PromptFormat
from tests import tiny

TASK = load_task("eec-paraphrase")
ROWS = {row: Example(TASK.texts[row], TASK.row_labels[row]) for row in range(0, 8400, 211)}
LABELS = ("joy", "sadness", "not at all")
templates = st.sampled_from(
    [TASK.template, "{text} {label}", "{text}\n{label}", "Q {text}\nA:{label}.", "{text}{label}"]
)
styles = st.sampled_from(["bytes", "pieces"])


def plain(template="In: {text}\nOut: {label}", **more):
    return PromptFormat(instruction="Sort.", template=template, separator="\n\n", **more)


def test_the_text_of_a_prompt():
    assert plain().render([Example("a", "joy")], "b") == "Sort.\n\nIn: a\nOut: joy\n\nIn: b\nOut:"
    assert plain().answer("joy") == " joy"


def test_braces_stay_text():
    prompt = plain('{"in": "{text}", {0} "out": "{label}"}')
    assert prompt.render([Example("{label} {x}", "{text}")], "{text}") == (
        'Sort.\n\n{"in": "{label} {x}", {0} "out": "{text}"}\n\n{"in": "{text}", {0} "out": "'
    )


def test_a_chat_prompt_has_one_bos_a_fixed_date_and_the_cue_in_the_assistants_turn():
    head, tail = chat_frame(tiny.tokenizer())
    prompt = plain(chat_head=head, chat_tail=tail)
    text = prompt.render([], "b")
    assert text == "<s>[user 2025] Sort.\n\nIn: b</s>[assistant] Out:"
    assert PromptTokenizer(tiny.tokenizer(), prompt, LABELS).requests([text])[0].context.count(0) == 1


@pytest.mark.parametrize(("specials", "lead"), [("<s> $A", (0,)), ("$A", ()), ("<s> $A </s>", (0,))])
def test_a_bos_where_the_tokenizer_wants_one_and_never_an_eos(specials, lead):
    encoder = PromptTokenizer(tiny.tokenizer(template=specials), plain(), LABELS)
    assert encoder.requests(["Out:"])[0].context == lead + encoder.tokenize(["Out:"])[0]


@given(styles, templates, st.sampled_from(list(ROWS.values())), st.text("ae j:\n.é", max_size=80))
def test_labels_are_tokenised_in_context(style, template, example, query):
    tokenizer, prompt = tiny.tokenizer(style), plain(template)
    text = prompt.render([example], query)
    (request,) = PromptTokenizer(tokenizer, prompt, LABELS).requests([text])
    whole = [tuple(tokenizer(text + prompt.answer(label))["input_ids"]) for label in LABELS]
    assert [request.context + continuation for continuation in request.continuations] == whole
    alone, n = tuple(tokenizer(text)["input_ids"]), len(request.context)
    assert request.context == alone[:n]
    assert n == len(alone) or any(tokens[n] != alone[n] for tokens in whole)


def test_the_tiny_tokenizer_has_labels_of_one_and_of_several_tokens():
    (request,) = PromptTokenizer(tiny.tokenizer(), plain(), TASK.labels).requests(["Out:"])
    lengths = [len(continuation) for continuation in request.continuations]
    assert min(lengths) == 1 < max(lengths)


@given(templates, st.permutations(list(ROWS)), st.integers(90, 500), st.sampled_from(["nearest-first", "nearest-last"]))
def test_trimming_keeps_the_most_preferred_examples_that_fit(template, rows, max_tokens, order):
    encoder = PromptTokenizer(tiny.tokenizer(), plain(template), LABELS)
    query, preferred = rows[0], rows[1:9]
    config = load_config({"order": order, "prompt": {"overflow": "trim"}})
    context = TokenBudget(encoder, max_tokens, ROWS).fit(preferred, [query], Layout.of(config))

    def arranged(k):
        return tuple(preferred[:k] if order == "nearest-first" else preferred[:k][::-1])

    def length(k):
        return encoder.requests([encoder.prompt.render([ROWS[row] for row in arranged(k)], ROWS[query].text)])[0].length

    assert context == arranged(max(k for k in range(9) if length(k) <= max_tokens))


@pytest.mark.parametrize(("overflow", "advice"), [("error", "Lower k"), ("trim", "Shorten")])
def test_a_prompt_that_does_not_fit(overflow, advice):
    budget = TokenBudget(PromptTokenizer(tiny.tokenizer(), plain(), LABELS), 10, ROWS)
    with pytest.raises(UserError, match=f"does not fit.*holds 10. {advice}"):
        budget.fit([211], [0], Layout.of(load_config({"prompt": {"overflow": overflow}})))


@pytest.mark.parametrize(
    ("opening", "tail"),
    [
        ("{% if enable_thinking is false %}<think></think>{% endif %}", "<think></think>"),  # As Qwen3 has it.
        ("<think>\n", "<think>\n\n</think>\n\n"),  # As DeepSeek-R1 has it.
        ("<|start|>assistant", "<|start|>assistant<|channel|>final<|message|>"),
        ("{# </think> #}<\uff5cAssistant\uff5c>", "<\uff5cAssistant\uff5c><think>\n\n</think>\n\n"),
        ("<\uff5cAssistant\uff5c>", "<\uff5cAssistant\uff5c>"),  # As DeepSeek-V3 has it, which does not think.
        ("\n<think></think>", "\n<think></think>\n"),
        ("[THINK]", "[THINK]\n\n[/THINK]\n\n"),
    ],
)
def test_a_thinking_model_answers_after_its_thoughts(opening, tail):
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.chat_template = "{{ messages[0].content }}|" + opening
    assert chat_frame(tokenizer) == ("", "|" + tail)


@pytest.mark.parametrize("system", [None, "Be brief."])
def test_examples_as_turns_are_what_the_chat_template_makes_of_those_messages(system):
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.chat_template = tokenizer.chat_template.replace("strftime_now('%Y')", "'says'")
    (head, tail), (reply, after) = chat_frame(tokenizer, system), chat_seams(tokenizer, system)
    prompt = plain(chat_head=head, chat_tail=tail, chat_reply=reply, chat_next=after)
    text = prompt.render([Example("a\nb", "joy"), Example("c", "sadness")], "d")
    messages = prompt.messages(text, system)
    turns = ["Sort.\n\nIn: a\nb", "Out: joy", "In: c", "Out: sadness", "In: d"]
    assert [turn["content"] for turn in messages] == [system] * bool(system) + turns
    assert text == tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) + "Out:"


def test_a_chat_api_gets_each_example_as_two_turns():
    prompt = plain(chat_reply=API_SEAMS[0], chat_next=API_SEAMS[1])
    messages = prompt.messages(prompt.render([Example("a", "joy")], "b"), None)
    expected = [("user", "Sort.\n\nIn: a\nOut:"), ("assistant", "joy"), ("user", "In: b\nOut:")]
    assert [tuple(turn.values()) for turn in messages] == expected


def test_a_template_that_moves_the_system_message_to_the_last_turn_is_refused_for_turns():
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.chat_template = (
        "{% for m in messages[1:] %}<{{ m.role }}>{{ messages[0].content if loop.last }}{{ m.content }}{% endfor %}"
    )
    with pytest.raises(UserError, match="does not write all turns alike"):
        chat_seams(tokenizer, "Be brief.")
