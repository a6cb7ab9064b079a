"""The check of scoring and training on a GPU. It imports only torch, transformers and PEFT, beside ReBE."""
