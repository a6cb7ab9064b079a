"""Tiny random models of real architectures, with a tokenizer trained on the corpus."""

from copy import deepcopy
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
GROUPED = {**COMMON, **LLAMA, "num_key_value_heads": 2, "pad_token_id": None}
HEADS = {**GROUPED, "head_dim": 8}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED_EXPERT = {**EXPERTS, "shared_expert_intermediate_size": 48}
DELTA_NET = {
    **HEADS,
    "layer_types": ["linear_attention", "full_attention"],
    **{"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8},
}
MAMBA_2 = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 16}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1], "partial_rotary_factor": 1.0}
# The settings of more families, by model_type. They are built only by the tests that need them.
MORE_FAMILIES = {
    "smollm3": {**GROUPED, "no_rope_layer_interval": 2},
    "granite": {**GROUPED, "residual_multiplier": 0.5, "logits_scaling": 2.0, "attention_multiplier": 0.25},
    "gemma": HEADS,
    "gemma2": {**HEADS, "sliding_window": 16, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 8},
    "gemma3_text": {**HEADS, "sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]},
    "phi": GROUPED,
    "phi3": GROUPED,
    "mixtral": {**GROUPED, "num_local_experts": 4},
    "qwen2_moe": {**GROUPED, **SHARED_EXPERT},
    "qwen3_moe": {**HEADS, **EXPERTS},
    "gpt_oss": {**HEADS, "num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 16},
    "qwen3_vl_text": {**HEADS, "rope_parameters": MROPE},
    "qwen3_5_text": {**DELTA_NET, "rope_parameters": MROPE},
    "qwen3_5_moe_text": {**DELTA_NET, **SHARED_EXPERT, "rope_parameters": MROPE},
    "qwen3_next": {**DELTA_NET, **SHARED_EXPERT},
    "lfm2": {**GROUPED, "layer_types": ["conv", "full_attention"]},
    "falcon_h1": {**HEADS, **MAMBA_2, "mamba_d_ssm": 64},
    "bamba": {**GROUPED, **MAMBA_2, "attn_layer_indices": [1]},
    "granitemoehybrid": {
        **{**GROUPED, **MAMBA_2, "num_local_experts": 4, "shared_intermediate_size": 32},
        "layer_types": ["mamba", "attention"],
    },
    "nemotron_h": {
        **{**HEADS, "num_hidden_layers": 3, "hybrid_override_pattern": "M*-", "chunk_size": 16},
        **{"mamba_num_heads": 8, "mamba_head_dim": 8, "ssm_state_size": 8, "n_groups": 2},
    },
    "jamba": {**GROUPED, "num_experts": 4, "attn_layer_period": 2, "attn_layer_offset": 1, "mamba_d_state": 4},
    "mamba2": {
        **{**COMMON, "hidden_size": 32, "num_hidden_layers": 2, "num_heads": 8, "head_dim": 8},
        **{"state_size": 8, "n_groups": 2, "chunk_size": 16},
    },
    "falcon_mamba": {**COMMON, "hidden_size": 16, "num_hidden_layers": 1, "state_size": 4},
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VISION = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32}
# The family of each multimodal model's text model, and the settings of its image encoder.
MULTIMODAL = {
    "mistral3": ("mistral", {**VISION, "model_type": "pixtral", "head_dim": 8, "image_size": 28, "patch_size": 14}),
    "gemma3": ("gemma3_text", {**VISION, "image_size": 32, "patch_size": 2}),
    "qwen3_vl": ("qwen3_vl_text", {**QWEN_VISION, "deepstack_visual_indexes": [0]}),
    "qwen3_5": ("qwen3_5_text", QWEN_VISION),
    "qwen3_5_moe": ("qwen3_5_moe_text", QWEN_VISION),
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


def config_of(family, **changes):
    """The changes apply to the text model."""
    if family in MULTIMODAL:
        text, vision = MULTIMODAL[family]
        text_config = config_of(text, **changes).to_dict()
        tied = {"tie_word_embeddings": text_config.get("tie_word_embeddings", False)}
        return tf.AutoConfig.for_model(family, text_config=text_config, vision_config=dict(vision), **tied)
    if family in MORE_FAMILIES:
        return tf.AutoConfig.for_model(family, **deepcopy(MORE_FAMILIES[family] | changes))
    config = FAMILIES[family.replace("_", "-")]()
    config.update(changes)
    return config


def build_model(family, seed=0, **changes):
    torch.manual_seed(seed)
    auto_class = tf.AutoModelForImageTextToText if family in MULTIMODAL else tf.AutoModelForCausalLM
    return auto_class.from_config(config_of(family, **changes)).eval()


def save_model(family, folder, seed=0, **changes):
    build_model(family, seed, **changes).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def save_lora(base, folder, tokens=None, auto_class=tf.AutoModelForCausalLM, **settings):
    """Save a random adapter for the model in `base`, resized to `tokens`, and return PEFT's unmerged model."""
    import peft

    torch.manual_seed(1)
    model = auto_class.from_pretrained(base, dtype=torch.float32)
    if tokens:
        model.resize_token_embeddings(tokens, mean_resizing=False)
    config = peft.LoraConfig(**{"r": 2, "task_type": "CAUSAL_LM", "target_modules": "all-linear"} | settings)
    tuned = peft.get_peft_model(model, config).eval()
    for parameter in (parameter for parameter in tuned.parameters() if parameter.requires_grad):
        parameter.data += 0.05 * torch.randn_like(parameter)
    tuned.save_pretrained(folder, save_embedding_layers=bool(tokens))
    return tuned


def save_embedder(folder):
    torch.manual_seed(0)
    tf.BertModel(tf.BertConfig(**COMMON, **LLAMA)).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)
