"""What the service counts, for Prometheus. No label holds anything that a caller chose."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from starlette.exceptions import HTTPException

from spl_uad_hf.inference.prediction import Prediction, Verdict
from spl_uad_hf.media.quality import Reason

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """One service's counters, in a registry of their own, so that a process can hold several services."""

    def __init__(
        self, routes: Iterable[str], statuses: Iterable[int], model: Mapping[str, str], in_flight: Callable[[], int]
    ) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Info("spl_uad_model", "What judges", registry=registry).info(dict(model))
        Gauge("spl_uad_in_flight", "Requests that are queued or being judged", registry=registry).set_function(
            in_flight
        )
        self._seconds = Histogram(
            "spl_uad_request_seconds",
            "From a request's headers to its verdict, for status 200",
            ["route"],
            registry=registry,
            buckets=_SECONDS,
        )
        routes = tuple(routes)

        def counter(name: str, meaning: str, label: str, values: Iterable[object]) -> Counter:
            made = Counter(f"spl_uad_{name}", meaning, ["route", label], registry=registry)
            # Prometheus sees no increase in a series that is born at 1.
            for value in values:
                for route in routes:
                    made.labels(route, value)
            return made

        self._statuses = counter("responses", "Answers by HTTP status", "status", statuses)
        self._verdicts = counter("verdicts", "Answers by verdict", "verdict", get_args(Verdict))
        self._reasons = counter("reasons", "Answers of no_face by reason", "reason", get_args(Reason))

    @contextmanager
    def counting(self, route: str) -> Iterator[Callable[[Prediction], None]]:
        """Count one request. The block passes its prediction to what this yields, or raises."""
        start = time.perf_counter()

        def count(prediction: Prediction) -> None:
            self._seconds.labels(route).observe(time.perf_counter() - start)
            self._statuses.labels(route, 200).inc()
            self._verdicts.labels(route, prediction.verdict).inc()
            if prediction.reason:
                self._reasons.labels(route, prediction.reason).inc()

        try:
            yield count
        except Exception as error:
            self._statuses.labels(route, error.status_code if isinstance(error, HTTPException) else 500).inc()
            self._verdicts.labels(route, "error").inc()
            raise
