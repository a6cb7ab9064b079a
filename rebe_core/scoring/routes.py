"""The routes that a model's shape allows. The probe in `runner.py` then checks them against a plain forward pass."""

from rebe_core.models.shape import Shape

# The stateful families that are tested to resume from their cache with several tokens at once. Mamba 1 starts its state
# afresh there, and Bamba its positions. In 16 bits the probe could miss that.
RESUMABLE_FAMILIES = (
    *("qwen3_5_text", "qwen3_5_moe_text", "qwen3_next", "lfm2"),
    *("falcon_h1", "granitemoehybrid", "nemotron_h", "mamba2"),
)


def expected_route(shape: Shape, longest: int, batch_tokens: int) -> str:
    """Return "packed", "cached" or "plain" for requests of up to `longest` tokens. It needs no weights.

    The probe that runs when the model loads has the last word, and can choose a slower route for an untested family.
    """
    excluded = excluded_routes(shape, longest, batch_tokens)
    return next(route for route in ("packed", "cached", "plain") if route not in excluded)


def excluded_routes(shape: Shape, longest: int, batch_tokens: int) -> dict[str, str]:
    """Return the routes that the shape rules out, each with the reason. In 16 bits a probe could miss their error."""
    if shape.rotary_switch is not None and longest > shape.rotary_switch:
        # Long prompts would change the short ones beside them, and the probe has only one length.
        return dict.fromkeys(("packed", "cached"), f"its rotary frequencies change past {shape.rotary_switch:,} tokens")
    if shape.stateful:
        untested = {} if shape.family in RESUMABLE_FAMILIES else {"cached": "it is not known to resume from that state"}
        return {"packed": "the model carries a state from token to token"} | untested
    if not shape.position_ids:
        return {"packed": "the model takes no position ids"}
    if shape.sliding_window and shape.sliding_window < longest + batch_tokens:
        return {"packed": f"the model attends within a window of {shape.sliding_window} tokens"}
    return {}
