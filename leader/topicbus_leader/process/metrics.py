"""Prometheus metrics, on loopback only. This is imported only where `metrics_port` is set."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from topicbus_leader.model.budget import day_of, day_span
from topicbus_leader.model.problems import Job, Problems
from topicbus_leader.model.usage import Usage, total
from topicbus_leader.store import (
    budget_day,
    event_log,
    fences,
    leader_state,
    outbox,
    parked,
    records,
    spending,
)
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.views.activity import Activity, summarize_all
from topicbus_shared.db.database import Database

_SERVING = Job("metrics")


class Metrics(Collector):
    """Owns the metrics server, and the counts of the turns that have ended in this epoch."""

    def __init__(self, db: Database, client: BotClient, problems: Problems) -> None:
        self._db = db.read
        self._client = client
        self._problems = problems
        self._counted_through = event_log.last_seq(db.read)
        self._turns: Counter[str] = Counter()
        self._spent_through = spending.last_number(db.read)
        self._spent: dict[tuple[str, str], Usage] = {}  # By workspace name and agent.

    async def serve(self, port: int) -> None:
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)

        async def scrape(request: web.BaseRequest) -> web.Response:
            # The host is checked so that a web page cannot read the metrics through DNS rebinding.
            if request.path != "/metrics" or request.url.host not in ("127.0.0.1", "localhost"):
                return web.Response(status=404)
            return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

        runner = web.ServerRunner(web.Server(scrape, access_log=None))
        await runner.setup()
        try:
            while not runner.addresses:
                try:
                    await web.TCPSite(runner, "127.0.0.1", port).start()
                except OSError as error:
                    self._problems.report(
                        _SERVING, f"Cannot serve metrics: {error.strerror}. Check `metrics_port`."
                    )
                    await asyncio.sleep(1)
            self._problems.clear(_SERVING)
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()

    def collect(self) -> Iterator[Metric]:
        db = self._db
        yield GaugeMetricFamily("topicbus_epoch", "Leaders so far", leader_state.epoch(db))
        yield GaugeMetricFamily(
            "topicbus_problems", "What status lists as wrong", len(self._problems.current())
        )
        yield GaugeMetricFamily("topicbus_parked", "Items set aside", parked.count(db))
        yield GaugeMetricFamily("topicbus_fences", "Deletions under way", len(fences.active(db)))
        states = GaugeMetricFamily("topicbus_workspaces", "Workspaces", labels=["state"])
        waiting = GaugeMetricFamily(
            "topicbus_waiting_prompts", "Prompts not yet started", labels=["slot", "workspace"]
        )
        unsent = GaugeMetricFamily(
            "topicbus_unsent_messages", "Messages not yet sent", labels=["slot", "workspace"]
        )
        summaries = summarize_all(db, time.time())
        for activity in Activity:
            states.add_metric([activity], sum(summary.activity is activity for summary in summaries))
        for summary in summaries:
            labels = [summary.binding.slot_label, summary.workspace.name]
            waiting.add_metric(labels, summary.workspace.waiting)
            unsent.add_metric(labels, outbox.count(db, summary.workspace.id))
        calls = CounterMetricFamily(
            "topicbus_api_calls", "Bot API calls in this epoch", labels=["method", "outcome"]
        )
        for (method, outcome), count in self._client.counts.items():
            calls.add_metric([method, outcome], count)
        turns = CounterMetricFamily("topicbus_turns", "Turns ended in this epoch", labels=["state"])
        head = event_log.last_seq(db)
        self._turns.update(event_log.count_endings(db, self._counted_through, head))
        self._counted_through = head
        for state, count in self._turns.items():
            turns.add_metric([state], count)
        yield from (states, waiting, unsent, calls, turns)
        yield from self._spending()

    def _spending(self) -> Iterator[Metric]:
        db, labels = self._db, ["workspace", "agent"]
        head = spending.last_number(db)
        for spender, usage in spending.recorded_between(db, self._spent_through, head).items():
            key = (records.name_of(db, spender.workspace_id), spender.agent)
            self._spent[key] = total([self._spent.get(key, Usage()), usage])
        self._spent_through = head
        tokens = CounterMetricFamily("topicbus_tokens", "Tokens used in this epoch", labels=labels)
        costs = CounterMetricFamily("topicbus_cost", "Cost in this epoch", labels=[*labels, "currency"])
        unpriced = CounterMetricFamily(
            "topicbus_turns_without_cost", "Turns in this epoch that reported no cost", labels=labels
        )
        for key, usage in self._spent.items():
            if usage.tokens:
                tokens.add_metric(key, usage.tokens)
            unpriced.add_metric(key, usage.turns_without_cost)
            for cost in usage.costs:
                costs.add_metric([*key, cost.currency], cost.amount)
        today = GaugeMetricFamily("topicbus_cost_today", "Cost since midnight", labels=["currency"])
        for cost in total(spending.by_spender(db, *day_span(day_of(time.time()))).values()).costs:
            today.add_metric([cost.currency], cost.amount)
        budget = GaugeMetricFamily("topicbus_budget", "The most that a day may cost", labels=["currency"])
        if standing := budget_day.get(db):
            budget.add_metric([standing.budget.currency], standing.budget.amount)
        yield from (tokens, costs, unpriced, today, budget)
