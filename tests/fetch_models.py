"""Download the models of the quick preset and of twins. The tests run offline, and some of them use these."""

from pathlib import Path

from sentence_transformers import SentenceTransformer

from rebe_core.config.loading import load_config
from rebe_core.config.task import NER_MODEL
from rebe_core.models.entities import Tagger
from rebe_core.models.local.checkpoint import inspect_checkpoint, locate
from rebe_core.models.local.loading import load_model

if __name__ == "__main__":
    Tagger(locate(NER_MODEL))
    # The stored run folder pins revisions, which the Hub's main branches may have left behind.
    for config in (load_config(preset="quick"), load_config(Path(__file__).parent / "formats/1/config.yaml")):
        for model in config.models:
            load_model(model.name, revision=inspect_checkpoint(model.name, model.revision).location.commit)
        embedding = locate(config.embedding_model, config.embedding_revision)
        SentenceTransformer(embedding.source, revision=embedding.commit, device="cpu")
