"""Download the models of the quick preset. The tests run offline, and some of them use these."""

from sentence_transformers import SentenceTransformer

from rebe_core.config_loading import load_config
from rebe_core.scoring.checkpoint import inspect_checkpoint, locate, silence_transformers
from rebe_core.scoring.model import load_model

if __name__ == "__main__":
    silence_transformers()
    quick = load_config(preset="quick")
    for model in quick.models:
        load_model(model.name, revision=inspect_checkpoint(model.name).location.commit)
    SentenceTransformer(quick.embedding_model, revision=locate(quick.embedding_model).commit, device="cpu")
