"""Handles the errands of a race. Each ends in a report that names its race, so the card waits for none."""

import asyncio

import msgspec
from msgspec.structs import replace

from topicbus_follower.action_calls import ActionCall, ActionResult, FollowerParts
from topicbus_follower.file_moves import explain
from topicbus_follower.git import changes
from topicbus_follower.git.changes import PATCH_IS_CUT
from topicbus_follower.races import removal, results
from topicbus_follower.races.base import RaceBase, abandon
from topicbus_follower.races.beginning import RaceBeginner
from topicbus_follower.races.keeping import RaceKeeper
from topicbus_protocol.items import MAX_LINE_CHARS, Patch, RaceBegun, RaceStepEnded, Report
from topicbus_protocol.races import RaceErrand, RaceStep
from topicbus_shared.base.errors import Rejected, StoreError, TopicbusError
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import reports

_STEP_TIMEOUT_S = 285.0  # Within the time of any git action, whose own time-out names no race.


class RaceActions:
    def __init__(self, parts: FollowerParts) -> None:
        self._parts = parts
        self._workspace = parts.plan.workspace
        self._beginner = RaceBeginner(parts)
        self._keeper = RaceKeeper(parts)

    async def handle(self, call: ActionCall) -> ActionResult:
        try:
            errand = msgspec.json.decode(call.action.argument, type=RaceErrand)
        except msgspec.DecodeError:
            raise Rejected("This follower cannot read that step of a race. Upgrade it.") from None
        ended = RaceStepEnded(errand.race_id, errand.step[:MAX_LINE_CHARS], errand.agent[:MAX_LINE_CHARS])
        try:
            async with asyncio.timeout(_STEP_TIMEOUT_S):
                return await self._carry_out(call, errand, ended)
        except StoreError:  # This follower cannot go on without its journal.
            raise
        except (TopicbusError, OSError) as error:
            cause = self._parts.turns.host.sanitize(explain(error, self._workspace.path))
            if errand.step == RaceStep.BEGIN:
                return RaceBegun(errand.race_id, failure=cause)
            return replace(ended, failed=True, text=cause)

    async def _carry_out(self, call: ActionCall, errand: RaceErrand, ended: RaceStepEnded) -> ActionResult:
        base = RaceBase.of(call.db.path.parent, self._workspace, errand.race_id)
        match errand.step:
            case RaceStep.BEGIN:
                return await self._beginner.begin(base, errand)
            case RaceStep.MEASURE:
                place = base.entrant(errand.agent)
                async with base.scratch(self._workspace.path) as repository:
                    result = await results.measure(self._parts.db.read, base, repository, place)
                return replace(ended, changes=result.counts, text=changes.format_paths(result.outside, 5))
            case RaceStep.DIFF:
                return await self._diff(base, ended)
            case RaceStep.KEEP:
                return await self._keeper.keep(call, base, errand)
            case RaceStep.REMOVE:
                remark = await removal.remove(self._parts.home, base, base.entrant(errand.agent))
                return replace(ended, text=remark)
            case RaceStep.CLEAR:
                await base.clear()
                return ended
            case RaceStep.ABANDON:
                await abandon(self._workspace.path)
                return ended
            case _:  # A newer leader may know more steps.
                raise Rejected("This follower cannot do that step of a race. Upgrade it.")

    async def _diff(self, base: RaceBase, ended: RaceStepEnded) -> ActionResult:
        place = base.entrant(ended.agent)
        async with base.scratch(self._workspace.path) as repository:
            result = await results.measure(self._parts.db.read, base, repository, place)
            text, is_whole = await changes.patch(repository, result.before, result.after)
        ended = replace(ended, changes=result.counts)
        if not result.files:
            return replace(ended, text="\n".join([f"{place.label} has changed no file.", *result.remarks]))
        lines = [f"{place.label}:", changes.summary(result.files, 20), *result.remarks]
        lines += [] if is_whole else [PATCH_IS_CUT]
        patch = Patch("\n".join(lines), self._parts.turns.host.hide_token(text))

        def report_both(tx: Tx) -> Report:
            reports.add(tx, patch)
            return ended

        return report_both
