"""Learns when a table's next build is due from the times of its builds. Pure."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from statistics import median, median_high, quantiles

from profiler.model.incidents import Schedule

HOUR = 3600
DAY = 24 * HOUR

MIN_BUILD_GAP_SECONDS = 45 * 60  # closer writes count as one build
MAX_BUILD_TIMES = 400  # more than a week at that gap
MIN_BUILD_COUNT = 6

_CYCLE_COUNT = 5  # the earlier days or weeks that vote on the next build
_BACKTEST_COUNT = 40
_MIN_BACKTEST_COUNT = 4
_MIN_HIT_RATIO = 0.8
_GRACE_RATIO = 1 / 6  # of the usual gap, so 4 hours for a nightly table
_MIN_GRACE_SECONDS = HOUR / 2
_MAX_GRACE_SECONDS = 3.2 * DAY  # covers short months, and the first working day of each
_JITTER_FACTOR = 10  # unpunctual builds get a longer grace period
_MAX_JITTER_SECONDS = 5 * HOUR

type Predictor = Callable[[Sequence[float]], float | None]


def learn_schedule(build_times: Sequence[float]) -> Schedule | None:
    """Return None unless a daily, weekly or fixed-gap model would have predicted recent builds."""
    if len(build_times) < MIN_BUILD_COUNT or build_times[-1] - build_times[0] < DAY:
        return None
    gap = median(later - earlier for earlier, later in pairwise(build_times))
    grace = min(max(gap * _GRACE_RATIO, _MIN_GRACE_SECONDS), _MAX_GRACE_SECONDS)
    calendar_models: list[Predictor] = [
        partial(_predict_by_cycle, period, gap) for period in (DAY, 7 * DAY)
    ]
    all_models: list[Predictor] = [*calendar_models, lambda times: times[-1] + gap]
    for models in (calendar_models, all_models):
        predictions, tested_errors = [], []
        for predict in models:
            errors = _backtest(predict, build_times)
            # A model without a backtest yet still counts: one weekend is enough to expect another.
            hits = [abs(error) <= grace for error in errors]
            has_changed = hits[-2:] == [False, False]
            if sum(hits) >= _MIN_HIT_RATIO * len(hits) and not has_changed:
                predictions.append(predict(build_times) or 0)
                tested_errors += errors if len(errors) >= _MIN_BACKTEST_COUNT else []
        if tested_errors and (expected_at := max(predictions)):
            upper_quartile = quantiles(map(abs, tested_errors))[-1]
            jitter = min(_JITTER_FACTOR * upper_quartile, _MAX_JITTER_SECONDS)
            return Schedule(expected_at, expected_at + max(grace, jitter))
    return None


def _predict_by_cycle(period: float, gap: float, times: Sequence[float]) -> float | None:
    """Return when the next build followed this time of day, or of the week, in most cycles."""
    if gap > 1.5 * period:
        return None
    shifts = (cycle * period for cycle in range(1, _CYCLE_COUNT + 1))
    # The margin skips the build that corresponds to the latest one.
    indexes = ((bisect_right(times, times[-1] - shift + gap / 4), shift) for shift in shifts)
    votes = [times[index] + shift for index, shift in indexes if 0 < index < len(times)]
    return median_high(votes) if votes else None


def _backtest(predict: Predictor, times: Sequence[float]) -> list[float]:
    """Return by how many seconds each recent build came later than `predict` said."""
    indexes = range(max(1, len(times) - _BACKTEST_COUNT), len(times))
    predictions = ((times[index], predict(times[:index])) for index in indexes)
    return [actual - predicted for actual, predicted in predictions if predicted]
