"""The paper's repair: virtual tokens that are trained before the prompt."""
