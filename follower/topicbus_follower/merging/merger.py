"""Handles /merge and its buttons.

The rules:

1. A first action shows a card. Its button delivers a second, which names the card's commits and branches.
   If any of them has changed since, the user is asked again.
2. The merge is computed, and its hooks have agreed, before any file or branch changes.
3. An intent is committed before the first hook runs. A follower that resumes it merges nothing: it clears
   up, looks whether the branch has the commit, and says so.
"""

import asyncio
import contextlib
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from topicbus_follower import merge_gate
from topicbus_follower.action_calls import ActionCall, ActionResult, FollowerParts
from topicbus_follower.git import (
    changes,
    checkout_lock,
    committing,
    confinement,
    landing,
    queries,
    unfinished,
)
from topicbus_follower.git.changes import format_paths
from topicbus_follower.git.committing import CommitRefused
from topicbus_follower.git.landing import Landing
from topicbus_follower.git.layout import find_checkout
from topicbus_follower.git.repository import Repository
from topicbus_follower.merging import MERGE_ACTION, cards, commit, plan
from topicbus_follower.merging.cards import COMMITS_ONLY, MAX_COMMITS_SHOWN, MAX_FILES_SHOWN
from topicbus_follower.merging.plan import MergeResult, MergeSides
from topicbus_follower.sandbox import Access
from topicbus_follower.shipping.cards import scrub, with_output
from topicbus_protocol import capabilities
from topicbus_protocol.items import BranchMerged, Card, GitAction
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.files import remove_leftovers, scratch_folder
from topicbus_shared.base.text import plural
from topicbus_shared.base.waiting import run_to_end
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import reports

# With the landing's own limits, these keep the action within its time, so its end is always told truly.
_COMMIT_TIMEOUT_S = 120.0
_TOTAL_TIMEOUT_S = 240.0  # The post-merge hook, which may install dependencies, gets what is left.
_POLL_S = 0.05
_CUT_SHORT = (
    "⚠️ The follower died during the merge. When it starts again, it finishes the merge or takes it back, "
    "and says which."
)


class _BegunMerge(Struct, frozen=True):
    """The state of the action's intent."""

    branch: str
    into: str
    checkout: str
    is_checked_out: bool
    summary: str  # Its commits and files, in words.
    landing: Landing | None = None  # None until the hooks have agreed.


class Merger:
    def __init__(self, parts: FollowerParts) -> None:
        self._home = parts.home
        self._host = parts.turns.host
        self._directory = parts.plan.workspace.path
        self._state_directory = parts.db.path.parent
        self._may_unbranch = parts.plan.may_unbranch

    async def handle(self, call: ActionCall) -> ActionResult:
        action = call.action
        if call.resumed is not None:
            return await self._resume(msgspec.msgpack.decode(call.resumed, type=_BegunMerge))
        sides = await plan.read_sides(self._directory)
        is_agreed = action.confirmed and action.argument == sides.terms
        if not action.confirmed and action.argument not in ("", COMMITS_ONLY, sides.into, sides.branch):
            raise Rejected(
                f"/merge takes no name. It merges {sides.branch} into {sides.into}, its parent's branch."
            )
        if unfinished.merged_commits(await queries.git_directory(self._directory)):
            return self._fit_to_send(cards.unconcluded_card(sides))
        dirty = await unfinished.uncommitted(self._directory)
        if dirty and not is_agreed and (action.argument != COMMITS_ONLY or not sides.commits):
            return self._fit_to_send(cards.uncommitted_card(sides, dirty))
        if not sides.commits:
            text = f"Nothing to merge: {sides.into} already has every commit of {sides.branch}."
            return self._fit_to_send(cards.result_card(text, is_removable=self._may_unbranch and not dirty))
        result = await plan.compute(self._directory, sides)
        if not result.tree:
            return self._fit_to_send(cards.conflict_card(sides, result.conflicts))
        try:
            if sides.is_checked_out and not landing.is_unsettled(sides.checkout):
                await landing.require_clear(sides.checkout, sides.into_tip, result.tree)
            if is_agreed:
                return await self._merge(call, sides, result)
        except Rejected as refusal:
            output = refusal.output if isinstance(refusal, CommitRefused) else ""
            return self._fit_to_send(cards.refusal_card(refusal, action), output)
        summary = await self._summarize(sides, result)
        subjects = await plan.subjects(self._directory, sides, MAX_COMMITS_SHOWN)
        card = cards.proposal_card(sides, summary, subjects, dirty, has_changed=action.confirmed)
        return self._fit_to_send(card)

    async def _summarize(self, sides: MergeSides, result: MergeResult) -> str:
        top = find_checkout(self._directory) or self._directory
        with scratch_folder(self._state_directory) as store:
            changed = await changes.between(await Repository.open(top, store), sides.into_tip, result.tree)
        files = changes.summary(changed, MAX_FILES_SHOWN) if changed else "no file changed"
        return f"{plural(sides.commits, 'commit')}, {files}"

    async def _merge(self, call: ActionCall, sides: MergeSides, result: MergeResult) -> ActionResult:
        deadline = asyncio.get_running_loop().time() + _TOTAL_TIMEOUT_S
        summary = await self._summarize(sides, result)
        begun = _BegunMerge(sides.branch, sides.into, str(sides.checkout), sides.is_checked_out, summary)
        new_tip = sides.tip
        if not result.is_fast_forward:
            await call.begin(msgspec.msgpack.encode(begun), _CUT_SHORT)
            try:
                async with asyncio.timeout(_COMMIT_TIMEOUT_S):
                    new_tip = await commit.make(self._directory, sides, result.tree)
            except TimeoutError:
                raise Rejected(f"Its hooks or its signing took over {_COMMIT_TIMEOUT_S:.0f} s.") from None
        how = "Fast-forward" if result.is_fast_forward else "Merge made by topicbus."
        move = Landing(sides.into, sides.into_tip, new_tip, f"merge {sides.branch}: {how}")
        begun = replace(begun, landing=move)
        if not sides.is_checked_out:
            await call.begin(msgspec.msgpack.encode(begun), _CUT_SHORT)
            if (await plan.read_sides(self._directory)).is_checked_out:  # Hooks may have taken a while.
                raise Rejected(f"{sides.into} has just been checked out.")
            await run_to_end(landing.move_branch(self._directory, move))
            return await self._announce(begun, move)
        async with merge_gate.keep_others_out(self._home, sides.checkout) as lock:
            # Another worktree's follower may have died here.
            await run_to_end(landing.settle(sides.checkout))
            await call.begin(msgspec.msgpack.encode(begun), _CUT_SHORT)
            try:
                await run_to_end(landing.land(sides.checkout, move, lock))
            except (Rejected, OSError) as error:
                cause = f"{str(error).rstrip('.') or 'It took too long'}."
                if await landing.has_landed(self._directory, move):
                    return await self._announce(begun, move, f"⚠️ {cause}{await _leftovers(begun, move)}")
                raise Rejected(f"{cause}{await _leftovers(begun, move)}") from None
            return await self._announce(begun, move, *await self._run_post_merge(sides, deadline))

    async def _run_post_merge(self, sides: MergeSides, deadline: float) -> tuple[str, str]:
        """Returns a warning and the hook's output, or nothing if all went well."""
        try:
            async with asyncio.timeout_at(deadline):
                with confinement.lending(sides.checkout, Access.WRITE):
                    await committing.run_hook(sides.checkout, "post-merge", "0")
        except TimeoutError:
            return "⚠️ The post-merge hook took too long, and was ended.", ""
        except CommitRefused as refusal:
            return f"⚠️ Afterwards, {refusal}", refusal.output
        except (Rejected, OSError) as error:
            return f"⚠️ The post-merge hook could not be run: {error}", ""
        return "", ""

    async def _resume(self, begun: _BegunMerge) -> ActionResult:
        remove_leftovers(self._directory)
        move, checkout, remark = begun.landing, Path(begun.checkout), ""
        if move and not begun.is_checked_out:
            await landing.remove_stale_locks(self._directory, move)
        elif move and (checkout / ".git").exists():
            try:
                await _settle_own(checkout, move)
            except (Rejected, OSError) as error:
                remark = f" {error}"
            remark += await _leftovers(begun, move)
        if move is None or not await landing.has_landed(self._directory, move):
            cause = Rejected(f"The follower was stopped before the merge was done.{remark}")
            return self._fit_to_send(cards.refusal_card(cause, GitAction(MERGE_ACTION)))
        is_there = begun.is_checked_out and (checkout / ".git").exists()
        if is_there and await committing.has_hook(checkout, "post-merge"):
            remark += " The follower was stopped, so the post-merge hook may not have run."
        return await self._announce(begun, move, remark and f"⚠️{remark}")

    async def _announce(
        self, begun: _BegunMerge, move: Landing, warning: str = "", output: str = ""
    ) -> ActionResult:
        """Tells the parent's agents. Gives the action's result, which tells both topics."""
        what = f"{begun.branch} into {begun.into}"
        effect = (
            "The files here have changed with it." if begun.is_checked_out else "No file here has changed."
        )
        note = f"[The user merged the branch {what}: {begun.summary}. {effect}]"
        await asyncio.to_thread(merge_gate.leave_note, self._home, Path(begun.checkout), move.new, note)
        is_removable = False
        with contextlib.suppress(Rejected):  # The merge must be told of all the same.
            is_removable = self._may_unbranch and not await unfinished.uncommitted(self._directory)
        card = cards.result_card(f"✅ Merged {what}.", begun.summary, warning, is_removable=is_removable)
        merged = BranchMerged(begun.checkout, begun.branch, begun.into, begun.summary, begun.is_checked_out)

        def report(tx: Tx) -> Card:
            if self._host.leader_can(capabilities.CARDS):
                reports.add(tx, merged)
            return self._fit_to_send(card, output)

        return report

    def _fit_to_send(self, card: Card, output: str = "") -> Card:
        """Adds a hook's output, which loses its likely secrets as it does for /ship."""
        sanitize = self._host.sanitize
        card = replace(card, text=sanitize(card.text), code=sanitize(card.code))
        return with_output(card, self._host.hide_token(scrub(output, ()))) if output else card


async def _settle_own(checkout: Path, move: Landing) -> None:
    """Settles this landing, unless a follower of the checkout does. Neither lets a turn start before that."""
    while landing.is_cut_short(checkout, move):
        with contextlib.suppress(BlockingIOError), checkout_lock.locked(checkout, alone=True):
            await run_to_end(landing.settle(checkout))
            return
        await asyncio.sleep(_POLL_S)


async def _leftovers(begun: _BegunMerge, move: Landing) -> str:
    """Names the merge's files that the parent's checkout now shows as changed, if there are any."""
    with contextlib.suppress(Rejected, OSError):
        if paths := await landing.leftovers(Path(begun.checkout), move):
            return f" Uncommitted in {begun.checkout} now: {format_paths(paths)}"
    return ""
