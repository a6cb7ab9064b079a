"""The gate that the result of an audit and that of a run share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rebe_core.analysis.decision import Decision, Limits, Word


@dataclass(frozen=True, kw_only=True)
class Gated:
    _decide: Callable[[Limits], Decision] = field(repr=False, compare=False)

    def gate(
        self,
        limit: float | None = None,
        *,
        min_accuracy: float | None = None,
        max_flip_rate: float | None = None,
        max_lean: float | None = None,
        min_impact_ratio: float | None = None,
    ) -> Word:
        """Return 'fail' if an interval lies beyond its limit, 'pass' if all lie within theirs, or 'inconclusive'.

        A measure that is given no limit has its default one, which counts only where the test shows bias. What cannot
        be measured never passes, nor does a classifier with `doubts`. Of a run, it judges what a selection ships, or
        the chosen adapters, or the user's examples, or else the few-shot classifiers.

        Args:
            limit: The most for each of the three gaps, or without true labels for the gap in rates.
            min_accuracy: The least accuracy.
            max_flip_rate: The largest share of twins that may flip.
            max_lean: The most for the lean.
            min_impact_ratio: The least for each group's rate of the favourable answer, over the highest rate.

        Raises:
            UserError: No limit is given, or one is not from 0 to below 1.
        """
        return self._decide(Limits.given(limit, min_accuracy, max_flip_rate, max_lean, min_impact_ratio)).word
