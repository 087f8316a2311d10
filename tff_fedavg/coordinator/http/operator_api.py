"""The status page once there are rounds: their scores, steering them, and the result."""

from aiohttp import web
from tqdm import tqdm

from tff_fedavg.config.goals import format_value
from tff_fedavg.coordinator import health
from tff_fedavg.coordinator.attempt import Message, Refusal
from tff_fedavg.coordinator.farewell import Farewell
from tff_fedavg.coordinator.http.listening import answer_ok, read_json
from tff_fedavg.coordinator.http.status_api import MOST_LISTED, StatusApi, page_response
from tff_fedavg.coordinator.rounds import Coordinator
from tff_fedavg.evaluation import verdict
from tff_fedavg.evaluation.pages import charts
from tff_fedavg.run_folder import changes, history
from tff_fedavg.run_folder.metrics import RoundMetrics
from tff_fedavg.run_folder.results import REPORT_FILE
from tff_fedavg.training.outcome import RunResult

_RECENT_ROUNDS = 20


def _row(metrics: RoundMetrics, metric: str) -> dict[str, int | str | None]:
    score, loss = metrics.test_values().get(metric), metrics.train_loss
    return {
        "Round": metrics.round,
        f"Test {metric}": None if score is None else format_value(metric, score),
        "Counted": f"{metrics.clients:,} of {max(metrics.selected, metrics.clients):,}",
        "Left out": metrics.rejected,
        "Training loss": None if loss is None else format_value("loss", loss),
        "Sent": tqdm.format_sizeof(metrics.bytes_up + metrics.bytes_down, "B"),
    }


class OperatorApi(StatusApi):
    _stage: Coordinator

    def __init__(self, coordinator: Coordinator, farewell: Farewell) -> None:
        super().__init__(coordinator)
        self._run, self._farewell = coordinator.model.run, farewell
        self.result: RunResult | None = None

    def routes(self) -> list[web.RouteDef]:
        return [
            *super().routes(),
            web.get(f"/{REPORT_FILE}", self._report),
            web.post("/key", answer_ok),  # Like every POST, it gets there only with the right one.
            web.post("/pause", self._pause),
            web.post("/resume", self._pause),
            web.post("/rollback", self._roll_back),
        ]

    def _health(self) -> health.Health:
        coordinator, attempt = self._stage, self._stage.attempt
        committed = len(self._run.history)
        if coordinator.done:
            details = ["Writing the results."]
            if self.result:
                summary = vars(self.result)
                details = [verdict.score(summary, self._run.folder.record), verdict.of(summary)]
                details.append(summary["diagnosis"])
            headline = f"Finished after {health.counted(committed, 'round')}"
            return health.Health(health.FINISHED, headline, list(filter(None, details)))
        if coordinator.paused and (attempt.number <= committed or not attempt.assignments):
            details = ["Devices wait until you press Resume."]
            return health.Health(health.PAUSED, f"Paused after round {committed}", details)
        return health.assess(coordinator, attempt.problem or coordinator.last_problem)

    def _activity(self) -> str:
        coordinator, attempt, run = self._stage, self._stage.attempt, self._run
        parts = []
        if not coordinator.done:
            parts.append(f"Round {attempt.number:,} of {run.config.rounds:,}")
            if coordinator.paused:
                parts[0] += ", and then the run is paused." if attempt.assignments else ", paused."
            else:
                what = "have scored the model" if attempt.sums else "have reported"
                parts[0] += f": {attempt.accepted:,} of {coordinator.wanted:,} {what}."
        if run.epsilon is not None:
            parts.append(f"The privacy spent is epsilon {run.epsilon:.3g}.")
        return " ".join(parts)

    def _notes(self) -> list[str]:
        config, notes = self._run.config, []
        if config.is_private and self._stage.model.scores:
            notes.append("The scores carry DP's noise.")
        if config.is_private:
            notes.append("Under DP the training loss is not recorded.")
        if config.hides_updates:
            notes.append("Updates are hidden, so one that is faulty cannot be traced to its site.")
        if config.async_buffer:
            notes.append("Rounds are buffered: a report may count in a later round than it began.")
        return notes

    def _scores(self, chosen: str | None) -> Message:
        run, latest = self._run, self._run.latest_scores
        metric = chosen if chosen in latest else run.goal.metric
        recent = [_row(metrics, metric) for metrics in run.history[: -_RECENT_ROUNDS - 1 : -1]]
        filled = {name for row in recent for name, cell in row.items() if cell is not None}
        columns = [name for name in recent[0] if name in filled] if recent else []
        return {
            "metric": metric,
            "metrics": {name: format_value(name, value) for name, value in latest.items()},
            "chart": charts.by_round(run.history, metric, {f"test_{metric}": ""}),
            "notes": self._notes(),
            "history": [columns, *([row[name] for name in columns] for row in recent)],
        }

    def status(self, request: web.Request) -> Message:
        coordinator, run = self._stage, self._run
        rounds = run.history
        kept = [number for number in run.folder.reachable if number <= len(rounds)]
        best = history.best_of(run.folder.record, (rounds[number - 1] for number in kept if number))
        made = changes.read(run.folder.path)[: -MOST_LISTED - 1 : -1]
        return {
            **super().status(request),
            **self._scores(request.query.get("metric")),
            "activity": self._activity(),
            "done": coordinator.done,
            "farewell": self._farewell.notice,
            "paused": coordinator.paused,
            "round": coordinator.attempt.number,
            "committed": len(rounds),
            "kept": kept[::-1],
            "best": best and best.round,
            "changes": [[changes.describe(one), one["after_round"], one["time"]] for one in made],
            "report": self.result and str((run.folder.path / REPORT_FILE).absolute()),
        }

    async def _report(self, _: web.Request) -> web.Response:
        if not self.result:
            raise web.HTTPNotFound(text="The report is written when the run ends.")
        return page_response((self.result.output_dir / REPORT_FILE).read_text("utf-8"))

    async def _pause(self, request: web.Request) -> web.Response:
        await read_json(request, 4096)
        await self._stage.set_paused(request.path == "/pause")
        return web.json_response({"status": "ok"})

    async def _roll_back(self, request: web.Request) -> web.Response:
        which = (await read_json(request, 4096)).get("round")
        if not isinstance(which, int | str):
            raise Refusal(400, "malformed")
        await self._stage.roll_back(which)
        return web.json_response({"status": "ok"})
