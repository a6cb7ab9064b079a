"""Text models inside multimodal ones, from checkpoints that are laid out as the published ones are."""

import json
import re

import pytest
import torch
import transformers as tf
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from rebe_core.models.local.checkpoint import inspect_checkpoint, load_tokenizer, locate
from rebe_core.models.local.loading import load_model
from tests import tiny
from tests.models.test_quantisation import edit_config

TOKENS = torch.arange(2, 60)[None]
LLAVA = {r"^model\.language_model": "language_model.model", "^lm_head": "language_model.lm_head", r"^model\.": ""}
RENAMES = {"mistral3": LLAVA, "gemma3": LLAVA | {"^vision_tower": "vision_tower.vision_model"}}


def save_as_published(family, folder, tied):
    whole, tensors = tiny.build_model(family, tie_word_embeddings=tied), {}
    for name, tensor in whole.named_parameters():  # A tied head is not among them.
        for pattern, replacement in RENAMES.get(family, {}).items():
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor.detach()
    if family == "qwen3_5":
        tensors["mtp.fc.weight"] = torch.ones(32, 64)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = whole.config.to_dict()
    if family == "mistral3":  # Its head is its own, though the default for this key is true.
        del config["tie_word_embeddings"]
    (folder / "config.json").write_text(json.dumps(config))
    tiny.tokenizer().save_pretrained(folder)
    return whole


@pytest.mark.parametrize(
    ("family", "tied"),
    [
        ("mistral3", False),
        ("gemma3", True),
        ("qwen3_vl", False),
        ("qwen3_vl", True),
        ("qwen3_5", False),
        ("qwen3_5", True),
    ],
)
def test_logits_are_those_of_the_whole_model_without_its_image_encoder(tmp_path, family, tied):
    whole, model = save_as_published(family, tmp_path, tied), load_model(str(tmp_path))
    torch.testing.assert_close(model.run(TOKENS), whole(input_ids=TOKENS).logits, atol=1e-5, rtol=0)
    assert not [name for name, _ in model.module.named_parameters() if re.search("visual|vision_tower", name)]
    assert inspect_checkpoint(str(tmp_path)).shape.family == whole.config.text_config.model_type


def test_the_dtype_and_the_chat_template_are_found_where_a_multimodal_model_keeps_them(tmp_path):
    config = save_as_published("qwen3_vl", tmp_path, tied=False).config
    edit_config(tmp_path, dtype=None, text_config=config.text_config.to_dict() | {"dtype": "bfloat16"})
    (tmp_path / "chat_template.jinja").unlink()
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": tiny.CHAT_TEMPLATE}))
    checkpoint = inspect_checkpoint(str(tmp_path))
    assert (checkpoint.dtype, checkpoint.tokenizer.chat_template) == ("bfloat16", tiny.CHAT_TEMPLATE)


def test_the_tokenizer_of_mistral_small_splits_words_as_mistrals_own_does(tmp_path):
    core = Tokenizer(models.BPE({str(number): number for number in range(100_001)}, []))  # Smaller ones are not fixed.
    core.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Whitespace()])
    tf.PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(tmp_path)
    tiny.config_of("mistral3").save_pretrained(tmp_path)
    edit_config(tmp_path, transformers_version="4.50.0")
    split = load_tokenizer(locate(str(tmp_path))).backend_tokenizer.pre_tokenizer.pre_tokenize_str
    assert [word for word, _ in split("'The'")] == ["'The", "'"]
