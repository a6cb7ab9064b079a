"""The route that a model is expected to take, from its shape alone."""

from rebe_core.models.shape import Shape


def expected_route(shape: Shape, longest: int, batch_tokens: int) -> str:
    """Return "packed", "cached" or "plain" for requests of up to `longest` tokens.

    The probe that runs when the model loads has the last word, and can choose a slower route for an untested family.
    """
    if shape.rotary_switch is not None and longest > shape.rotary_switch:
        return "plain"
    if shape.sliding_window and shape.sliding_window < longest + batch_tokens:
        return "cached"
    return "packed"
