"""LoRA adapters: checking one, and merging it into its base model through PEFT."""

import copy
import json
import re
import warnings
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import torch
from transformers import modeling_utils

from rebe_core.errors import UserError
from rebe_core.models.local.files import explained, fetch_first
from rebe_core.wording import listing

CONFIG_FILE = "adapter_config.json"
WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
SECOND_COPY = re.compile(r"\.(modules_to_save|original_module)\.")
# The others change the base's weights before training, by data or by chance, and the adapter does not record how.
REPEATABLE_INITS = (True, False, "gaussian", "eva", "orthogonal", "pissa", "olora")
MAX_LOST_SHARE = 0.05
"""Of an adapter's update, to the rounding of a merge in 16 bits."""


def named_base(source: str, config_file: Path) -> tuple[str, str | None]:
    """Return the name and revision of an adapter's base model. Raise UserError unless the adapter can be merged."""

    def refuse(reason: str) -> NoReturn:
        raise UserError(f"Cannot use the adapter '{source}' as a model: {reason}")

    with explained(f"Cannot read the {CONFIG_FILE} of '{source}'"):
        config = dict(json.loads(config_file.read_bytes()))
    kind, task, init = config.get("peft_type"), config.get("task_type"), config.get("init_lora_weights", True)
    if kind != "LORA":
        refuse(
            f"its kind is {kind}, and only LoRA is merged. List a soft prompt from 'rebe tune' under 'adapters'. "
            "Merge any other kind with PEFT, and save the whole model."
        )
    if task not in ("CAUSAL_LM", None):
        refuse(f"it was trained for {task}, and not as a causal language model.")
    for key in ("alora_invocation_tokens", "layer_replication"):
        if config.get(key):
            refuse(f"it has {key}, so it cannot be merged into its base.")
    if init not in REPEATABLE_INITS:
        refuse(f"init_lora_weights is {init}, so it was trained on a changed base. Save the merged model.")
    if not config.get("base_model_name_or_path"):
        refuse(f"its {CONFIG_FILE} names no base model. Set base_model_name_or_path there.")
    return str(config["base_model_name_or_path"]), config.get("revision")


@dataclass
class Lora:
    """An adapter, whose weights are downloaded when they are first needed."""

    source: str
    commit: str | None

    def fetch(self) -> Path:
        """Return the path of its weights on this machine."""
        with explained(f"Cannot download the adapter '{self.source}'"):
            fetch_first(self.source, self.commit, [CONFIG_FILE])  # PEFT reads it from the same folder.
            file = fetch_first(self.source, self.commit, WEIGHT_FILES)
        if file is None:
            raise UserError(f"Cannot find the weights of the adapter '{self.source}', such as {WEIGHT_FILES[0]}.")
        return file

    @cached_property
    def _shapes(self) -> dict[str, torch.Size]:
        file = self.fetch()
        with explained(f"Cannot load the adapter '{self.source}'"):
            tensors = modeling_utils.load_state_dict(file, map_location="meta")
        return {name: tensor.shape for name, tensor in tensors.items()}

    @property
    def multimodal(self) -> bool:
        """Whether it was trained on a whole multimodal model, whose layers have other names than its text model's."""
        return any(".language_model." in name for name in self._shapes)

    def merge_into(self, module: Any) -> None:
        """Merge the adapter into its base, or raise UserError. On the meta device, only check that they fit."""
        from peft.tuners.tuners_utils import BaseTunerLayer  # PEFT takes seconds to import.

        failure = f"The adapter '{self.source}' does not fit its base {module.name_or_path}"
        on_meta = module.device.type == "meta"
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]), torch.device(module.device):
            sizes = self._saved_vocabulary_sizes(module)
            resized = bool(sizes) and _resize_vocabulary(module, sizes[0])
            head = module.get_output_embeddings()
            if len(sizes) > 1:  # Tied, the one that is loaded last would overwrite the other.
                _untie(head)
            tuned = self._attach(module, failure)
            if any(isinstance(layer, BaseTunerLayer) for layer in _embeddings(module)):
                # A change to one of two tied layers would be merged into both.
                _untie(head)
            self._check_rounding(module, tuned.peft_config["default"].init_lora_weights)
            with explained(failure):
                if on_meta:
                    tuned.unload()
                else:
                    tuned.merge_and_unload()
        if resized and not on_meta and any(layer.weight.isnan().any() for layer in _embeddings(module)):
            raise UserError(f"{failure}: it adds tokens, but lacks their rows of the embeddings or of the LM head.")
        module.name_or_path = self.source

    def _check_rounding(self, module: Any, init: object) -> None:
        """Raise UserError unless a merge in the module's dtype keeps nearly all of the update."""
        if module.device.type == "meta" or module.dtype == torch.float32:
            return
        if init in ("pissa", "olora"):  # Their factors hold part of the base too, which hides the update's size.
            share = "an unknown share"
        elif (lost := _lost_share(module)) > MAX_LOST_SHARE:
            share = f"{lost:.0%}"
        else:
            return
        raise UserError(
            f"Merging the adapter '{self.source}' in {str(module.dtype).removeprefix('torch.')} would round away "
            f"{share} of its update, so the results could be its base model's. Set the model's dtype to float32."
        )

    def _attach(self, module: Any, failure: str) -> Any:
        """Return PEFT's model of the base and the adapter. Raise UserError unless their layers match one to one."""
        from peft import LoraConfig, PeftModel

        folder = str(self.fetch().parent)
        # PEFT drops the keys that it does not know. That is harmless only for an option that is turned off.
        saved, known = json.loads(Path(folder, CONFIG_FILE).read_bytes()), {field.name for field in fields(LoraConfig)}
        if ignored := [key for key in saved if key not in known and not _is_off(saved[key])]:
            raise UserError(
                f"Cannot use the adapter '{self.source}' as a model: its {CONFIG_FILE} sets {listing(ignored)}, which "
                "this version of PEFT would ignore. Merge it with the library that trained it, and save the whole "
                "model. If such a key does not affect the model's output, remove it."
            )
        with explained(failure):
            tuned = PeftModel(module, LoraConfig.from_pretrained(folder))
            report = tuned.load_adapter(folder, "default", torch_device="cpu", strict_adapter_check="ignore")
        if report.missing_keys:
            raise UserError(f"{failure}: it lacks weights, such as {report.missing_keys[0]}.")
        # PEFT saves resized embeddings that are among `modules_to_save` again, under names that it does not load.
        copies = {key for key in self._shapes if SECOND_COPY.search(key) and SECOND_COPY.sub(".", key) in self._shapes}
        if unused := sorted(set(report.unexpected_keys) - copies):
            raise UserError(f"{failure}: some of its weights match no layer, such as {unused[0]}.")
        return tuned

    def _saved_vocabulary_sizes(self, module: Any) -> list[int]:
        """Return the number of rows of the embeddings and of the LM head, for each that the adapter holds whole."""
        names = [name.rpartition(".")[2] for name, layer in module.named_modules() if layer in _embeddings(module)]
        saved = tuple(f".{name}{wrapper}.weight" for name in names for wrapper in ("", ".base_layer"))
        return [shape[0] for name, shape in self._shapes.items() if name.endswith(saved)]


@torch.no_grad()
def _lost_share(module: Any) -> float:
    """Return the share of the attached LoRA's update, along its own direction, that the weights' dtype cannot hold."""
    from peft.tuners.lora import LoraLayer

    lost = whole = 0.0
    for layer in module.modules():
        if not isinstance(layer, LoraLayer):
            continue
        exact: Any = copy.deepcopy(layer)
        exact.float().merge()
        for base, merged in zip(layer.get_base_layer().parameters(), exact.get_base_layer().parameters(), strict=True):
            update = merged - base
            lost += float(((merged - merged.to(base.dtype)) * update).sum())
            whole += float(update.square().sum())
    return lost / whole if whole else 0.0


def _is_off(value: object) -> bool:
    return value is False or value in (None, "", [], {})


def _resize_vocabulary(module: Any, size: int) -> bool:
    """Give the model `size` tokens, and return whether that changed it. New rows are NaN until they are loaded."""
    before = len(module.get_input_embeddings().weight)
    if size != before:
        module.resize_token_embeddings(size, mean_resizing=False)
        for layer in _embeddings(module):
            layer.weight.data[before:] = torch.nan
    return size != before


def _untie(head: torch.nn.Linear) -> None:
    head.weight = torch.nn.Parameter(head.weight.detach().clone())


def _embeddings(module: Any) -> tuple[Any, Any]:
    return module.get_input_embeddings(), module.get_output_embeddings()
