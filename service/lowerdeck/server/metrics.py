"""What Prometheus scrapes. No label takes its value from a request, so the number of series is bounded."""

from collections.abc import Callable
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        requests = Counter("lowerdeck_requests", "HTTP requests.", ["route", "code"], registry=registry)
        seconds = Histogram(
            "lowerdeck_request_seconds", "Time to answer.", ["route"], registry=registry, buckets=SECONDS
        )
        answers = Counter("lowerdeck_answers", "Compiles and runs answered.", ["source", "status"], registry=registry)
        self._requests, self._seconds, self._answers = (
            cache(requests.labels),
            cache(seconds.labels),
            cache(answers.labels),
        )

    def count_request(self, route: str, code: int, seconds: float) -> None:
        self._requests(route, code).inc()
        self._seconds(route).observe(seconds)

    def count_answer(self, source: str, status: str) -> None:
        self._answers(source, status).inc()

    def watch(self, name: str, summary: str, read: Callable[[], float]) -> None:
        Gauge(f"lowerdeck_{name}", summary, registry=self._registry).set_function(read)

    def text(self) -> bytes:
        return generate_latest(self._registry)
