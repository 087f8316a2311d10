"""The route for Prometheus."""

from collections.abc import Iterator

import prometheus_client
from aiohttp import web
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from tff_fedavg.coordinator.rounds import Coordinator


class MetricsApi(prometheus_client.registry.Collector):
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._registry = prometheus_client.CollectorRegistry()
        self._registry.register(self)
        prometheus_client.ProcessCollector(registry=self._registry)

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/metrics", self._metrics)]

    def collect(self) -> Iterator[Metric]:
        coordinator = self._coordinator
        history, latest = coordinator.model.run.history, coordinator.model.run.latest_scores
        for name, meaning, value in (
            ("rounds_committed", "Rounds on disk.", len(history)),
            ("devices", "Devices that checked in lately.", len(coordinator.devices)),
            ("round_reports", "Reports in the open round.", coordinator.attempt.accepted),
            ("test_accuracy", "At the last evaluation.", latest.get("accuracy")),
            ("epsilon", "The privacy spent.", coordinator.model.run.epsilon),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"fedavg_{name}", meaning, value)
        gauge = GaugeMetricFamily("fedavg_test_metric", "At the last evaluation.", labels=["name"])
        for name, value in latest.items():
            if value is not None:
                gauge.add_metric([name], value)
        yield gauge
        for name, meaning in (
            ("checkins", "Check-ins."),
            ("reports", "Reports accepted."),
            ("abandoned", "Rounds abandoned."),
        ):
            yield CounterMetricFamily(f"fedavg_{name}", meaning, coordinator.counts[name])
        refusals = CounterMetricFamily("fedavg_refused", "Requests refused.", labels=["reason"])
        for reason, count in coordinator.refusals.items():
            refusals.add_metric([reason], count)
        yield refusals

    async def _metrics(self, _: web.Request) -> web.Response:
        body = prometheus_client.generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4"})
