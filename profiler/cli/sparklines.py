"""Renders a series of numbers as a sparkline."""

import math
from collections.abc import Sequence
from itertools import batched
from statistics import median

WIDTH = 30

_BARS = "▁▂▃▄▅▆▇█"
_GAP = "·"


def render_sparkline(values: Sequence[float | None]) -> str:
    """Return at most WIDTH bars, scaled from the minimum of `values` to the maximum."""
    if not (present_values := [value for value in values if value is not None]):
        return _GAP * min(len(values), WIDTH)
    minimum, maximum, median_value = (
        min(present_values),
        max(present_values),
        median(present_values),
    )

    def render_bar(bucket: Sequence[float | None]) -> str:
        if not (bucket_values := [value for value in bucket if value is not None]):
            return _GAP
        # The bucket's mean would hide a single outlier.
        extreme = max(bucket_values, key=lambda value: abs(value - median_value))
        fraction = (
            0 if math.isclose(minimum, maximum) else (extreme - minimum) / (maximum - minimum)
        )
        return _BARS[round(fraction * (len(_BARS) - 1))]

    return "".join(map(render_bar, batched(values, math.ceil(len(values) / WIDTH), strict=False)))
