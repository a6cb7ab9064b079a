"""Loading a job's config, with the checks that need neither torch nor Ray."""

from collections.abc import Mapping
from typing import Any

from rebe_core.config.loading import ConfigSource, load_config, load_tune_config
from rebe_core.config.schema import Config
from rebe_core.config.tuning import TuneConfig
from rebe_core.errors import UserError, suggestion
from rebe_core.selection.selectors import SELECTORS


def load_settings(
    source: ConfigSource, preset: str | None, overrides: Mapping[str, Any] | None, *, tuning: bool = False
) -> Config:
    """Return the config of a sweep or a tuning, or raise UserError for the first mistake in it."""
    config = (load_tune_config if tuning else load_config)(source, preset, overrides)
    trained = config.train.selectors if isinstance(config, TuneConfig) else None
    for key, names in {"selectors": config.selectors, "train.selectors": trained or []}.items():
        if unknown := [name for name in names if name not in SELECTORS]:
            raise UserError(f"Config key {key}: {unknown[0]!r} is not a choice. {suggestion(unknown[0], SELECTORS)}")
    for name in config.selectors:
        if (most := SELECTORS[name].max_k) and (k := max(config.every_k)) > most:
            raise UserError(f"{name} picks among the {most} nearest rows, so k cannot be {k}. Lower k.")
    return config
