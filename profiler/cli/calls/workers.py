"""A thread pool and retries, for the API calls that commands make outside of tasks."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from profiler.cli.output import show_progress
from profiler.cli.session import Session
from profiler.errors import TransientError

WORKER_COUNT = 32
OUTAGE_SECONDS = 10
QUOTA_SECONDS = 180


@contextmanager
def create_pool(session: Session) -> Iterator[ThreadPoolExecutor]:
    executor = ThreadPoolExecutor(WORKER_COUNT)
    try:
        yield executor
    finally:
        session.rate_limiter.stopped = True
        executor.shutdown(cancel_futures=True)
        session.rate_limiter.stopped = False


def map_concurrently[T, R](
    session: Session, description: str, items: Sequence[T], function: Callable[[T], R]
) -> list[R]:
    results = []
    with show_progress(description, len(items)) as advance, create_pool(session) as executor:
        for result in executor.map(
            lambda item: call_with_retry(session, partial(function, item)), items
        ):
            results.append(result)
            advance()
    return results


def call_with_retry[R](session: Session, function: Callable[[], R]) -> R:
    """Retry the idempotent `function` for OUTAGE_SECONDS, or QUOTA_SECONDS on a quota error."""
    from google.api_core.retry import exponential_sleep_generator, retry_target

    def retry_for(timeout_seconds: float, status: str | None, attempt: Callable[[], R]) -> R:
        result: R = retry_target(
            attempt,
            lambda error: (
                isinstance(error, TransientError)
                and status in (None, error.status)
                and not session.rate_limiter.stopped
            ),
            exponential_sleep_generator(initial=0.2, maximum=4),
            timeout_seconds,
            exception_factory=lambda errors, *_: (errors[-1], None),
        )
        return result

    return retry_for(
        QUOTA_SECONDS, "RESOURCE_EXHAUSTED", lambda: retry_for(OUTAGE_SECONDS, None, function)
    )
