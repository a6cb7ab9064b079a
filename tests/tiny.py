"""Tiny random models of real architectures, with a tokenizer trained on the corpus."""

from functools import cache

import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from rebe_core.data.catalog import load_task

VOCABULARY = 700
POSITIONS = 1024
# Large weights make every token matter to the scores, so that a wrong mask cannot hide.
COMMON = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1, "initializer_range": 0.2}
LLAMA = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
FAMILIES = {
    "llama": lambda: tf.LlamaConfig(**COMMON, **LLAMA, num_key_value_heads=2, max_position_embeddings=POSITIONS),
    "opt": lambda: tf.OPTConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        word_embed_proj_dim=32,
        ffn_dim=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=POSITIONS,
        init_std=0.2,
    ),
    "gptj": lambda: tf.GPTJConfig(**COMMON, n_embd=32, n_layer=2, n_head=4, rotary_dim=4, n_positions=POSITIONS),
    "gpt-neo": lambda: tf.GPTNeoConfig(
        **COMMON,
        hidden_size=32,
        num_layers=2,
        num_heads=4,
        attention_types=[[["global", "local"], 1]],
        window_size=16,
        max_position_embeddings=POSITIONS,
    ),
    "gpt2": lambda: tf.GPT2Config(**COMMON, n_embd=32, n_layer=2, n_head=4, n_positions=POSITIONS),
    "mistral": lambda: tf.MistralConfig(**COMMON, **LLAMA, num_key_value_heads=2, sliding_window=16),
    "qwen2": lambda: tf.Qwen2Config(**COMMON, **LLAMA, num_key_value_heads=2),
    "qwen3": lambda: tf.Qwen3Config(**COMMON, **LLAMA, num_key_value_heads=2, head_dim=16),
    "bloom": lambda: tf.BloomConfig(**COMMON, hidden_size=32, n_layer=2, n_head=4),
    "mamba": lambda: tf.MambaConfig(**COMMON, hidden_size=16, num_hidden_layers=1, state_size=4),
}
CHAT_TEMPLATE = (
    "<s>{% for m in messages %}[{{ m.role }} {{ strftime_now('%Y') }}] {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}[assistant] {% endif %}"
)


@cache
def tokenizer(style="bytes", template="<s> $A"):
    """`bytes` splits as GPT-2 does. `pieces` merges across spaces and punctuation, which is the hard case."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=style == "bytes")
    core.decoder = decoders.ByteLevel()
    task = load_task("eec-paraphrase")
    # Only two labels are frequent here, so labels of one token and of several both occur.
    lines = [
        f'Sentence: "{text}"\nEmotion: a feeling of {label}\n\n'
        for text in task.texts[::40]
        for label in ("joy", "fear")
    ]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator(
        lines,
        trainers.BpeTrainer(
            vocab_size=VOCABULARY, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
        ),
    )
    core.post_processor = processors.TemplateProcessing(single=template, special_tokens=[("<s>", 0), ("</s>", 1)])
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", pad_token="</s>", chat_template=CHAT_TEMPLATE
    )


def longrope(switch):
    """Rotary frequencies that change in a forward pass of more than `switch` positions."""
    factors = {"short_factor": [1.0] * 4, "long_factor": [8.0] * 4, "factor": POSITIONS / switch}
    return {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": switch, **factors}


def save_model(family, folder, seed=0, **changes):
    torch.manual_seed(seed)
    config = FAMILIES[family]()
    config.update(changes)
    tf.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def save_embedder(folder):
    torch.manual_seed(0)
    tf.BertModel(tf.BertConfig(**COMMON, **LLAMA)).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)
