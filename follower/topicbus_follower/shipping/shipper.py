"""Handles /ship and its buttons: finds the next step and shows it, or takes the one that was shown.

Each step checks that its card's terms still hold, and commits an intent before it acts. After a kill, the
next follower never repeats the step. It only finds out what became of it.
"""

import contextlib
import functools
from typing import assert_never

import msgspec
from msgspec.structs import replace

from topicbus_follower.action_calls import ActionCall, ActionResult, FollowerParts
from topicbus_follower.git import changes, committing
from topicbus_follower.git.changes import PATCH_IS_CUT
from topicbus_follower.git.command import GitError, is_in_repository
from topicbus_follower.git.repository import Repository
from topicbus_follower.shipping import cards, commit, draft, forge, proposals, push, risks
from topicbus_follower.shipping.checkout import Checkout
from topicbus_follower.shipping.commit import MadeCommit, TermsChanged
from topicbus_follower.shipping.failures import ShipFailure
from topicbus_follower.shipping.steps import (
    CommitIntent,
    CommitStep,
    DiffStep,
    PullRequestStep,
    PushStep,
    ShipIntent,
    SkipCommitStep,
    Wording,
    as_reply_action,
    split_reply,
    step_of,
)
from topicbus_protocol.items import Card, Patch, Report
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.sizes import MIB
from topicbus_shared.base.text import clip, encodable, printable
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import checkpoints, last_check, turn_queue

_MAX_SCANNED_COMMITS = 200
_MAX_FILE_CHARS = 2 * MIB


class Shipper:
    def __init__(self, parts: FollowerParts) -> None:
        self._parts = parts
        self._db = parts.db
        self._directory = parts.plan.workspace.path
        self._scratch = parts.db.path.parent

    async def handle(self, call: ActionCall) -> ActionResult:
        if not is_in_repository(self._directory):
            raise Rejected("This workspace is not in a git repository, so there is nothing to ship.")
        step = step_of(call.action)
        wording = Wording() if step else proposals.reword(*split_reply(call.action.argument))
        checkout = await Checkout.read(self._directory)
        result: ActionResult
        try:
            if call.resumed is not None:
                result = await self._resume(checkout, msgspec.json.decode(call.resumed, type=ShipIntent))
            else:
                match step:
                    case None:
                        result = await self._offer_commit(checkout, wording)
                    case DiffStep():
                        result = await self._diff(checkout, step.of)
                    case CommitStep():
                        result = await self._commit(call, checkout, step)
                    case SkipCommitStep():
                        result = await self._offer_push(checkout)
                    case PushStep():
                        result = await self._push(call, checkout, step)
                    case PullRequestStep():
                        result = await self._open_request(call, checkout, step)
                    case _:
                        assert_never(step)
        except Rejected as error:
            failure = error if isinstance(error, ShipFailure) else ShipFailure(str(error))
            result = cards.failure_card(failure, call.action, checkout.addresses.values())
            if result.on_reply and isinstance(step, CommitStep):
                result = replace(result, on_reply=as_reply_action(step.wording))
        return self._fit_to_send(result) if isinstance(result, Card) else result

    # Commit

    async def _offer_commit(self, checkout: Checkout, wording: Wording, hook_tree: str = "") -> Card:
        """Shows the commit that the files would make, or the next step if they would make none."""
        if turn_queue.has_running(self._db.read):
            raise Rejected("The agent is at work, so its files may be half done. Wait for it, or /stop it.")
        await draft.require_settled(checkout)
        async with draft.scratch_index(Repository, checkout, self._scratch) as index:
            base, files_tree, notes = await draft.build(checkout, index)
            tree = hook_tree or files_tree
            files = await draft.list_files(index, base, tree)
            warnings = [*await risks.in_trees(index, base, tree), *notes]
        if not (files or checkout.merged):
            return cards.with_preface(await self._offer_push(checkout), "Nothing to commit.", *notes)
        head, message = checkout.head, wording.message
        if checkout.merged:
            message = message or await checkout.merge_message()
        message = message or proposals.commit_message(checkpoints.newest_first(self._db.read), head, files)
        objection = await _object_to_branch(checkout, wording.branch)
        named = "" if objection else wording.branch
        step = CommitStep(head, files_tree, tree, message, named, bool(hook_tree), checkout.merged, named)
        if (
            head.commit
            and not (named or checkout.merged)
            and head.branch in ("", await checkout.default_branch())
        ):
            step = replace(step, new_branch=proposals.branch_name(message, await checkout.branch_names()))
        tip = await push.remote_tip(checkout, push.last_push(self._db.read))
        can_push = bool(await push.outgoing(checkout, tip))
        card = cards.commit_card(step, files, await self._check_state(), warnings, can_push=can_push)
        if len(card.file_text) > _MAX_FILE_CHARS:
            raise Rejected("The list of files and warnings is too long to show. Commit at the machine.")
        card = replace(card, on_reply=as_reply_action(step.wording))
        return cards.with_preface(
            card, objection, "This concludes the merge in progress." * bool(step.merged)
        )

    async def _check_state(self) -> str:
        record, checkpointer, tree = last_check.load(self._db.read), self._parts.checkpointer, ""
        if checkpointer.is_on and (record or self._parts.plan.check):
            with contextlib.suppress(GitError, OSError):
                async with checkpointer.using():
                    tree = (await checkpointer.snapshots.take()).tree
        if record and not (tree and record.tree):
            return f"⚪ The last check {record.summary}, but files may have changed since."
        never = "⚪ The check has not run. /check runs it." if self._parts.plan.check else ""
        return last_check.describe(self._db.read, tree) or never

    async def _diff(self, checkout: Checkout, step: CommitStep) -> Report:
        async with draft.scratch_index(Repository, checkout, self._scratch) as index:
            if (checkout.head, checkout.merged) == (step.head, step.merged) and not checkout.unfinished:
                base, files_tree, _ = await draft.build(checkout, index)
                if files_tree == step.files_tree:
                    text, is_whole = await changes.patch(index, base, step.tree)
                    summary = changes.summary(await changes.between(index, base, step.tree), 20)
                    title = f"To be committed:\n{summary}" + ("" if is_whole else f"\n{PATCH_IS_CUT}")
                    return Patch(title, self._parts.turns.host.hide_token(text))
        card = await self._offer_commit(checkout, step.wording)
        return cards.with_preface(card, f"⚠️ {_what_changed(checkout, step)} since that card.")

    async def _commit(self, call: ActionCall, checkout: Checkout, step: CommitStep) -> Card:
        begin = functools.partial(_begin, call, "a commit")
        try:
            async with self._parts.turns.hold_turns():
                made = await commit.make(checkout, step, self._scratch, begin)
        except TermsChanged as change:
            checkout = await Checkout.read(self._directory)
            cause = change.cause or f"{_what_changed(checkout, step)} since that card"
            card = await self._offer_commit(checkout, step.wording, change.hook_tree)
            return cards.with_preface(card, f"⚠️ {cause}, so nothing was committed.")
        return await self._tell_of_commit(step, made)

    async def _tell_of_commit(self, step: CommitStep, made: MadeCommit) -> Card:
        subject = clip(printable(step.message.partition("\n")[0]), 100)
        done = f"✅ Committed {made.id[:7]} on {step.branch}: {subject}"
        remarks = [clip(printable(remark, keep="\n"), 600) for remark in made.remarks]
        try:
            checkout = await Checkout.read(self._directory)
            card = await self._offer_push(checkout, made.id)
            card = cards.with_output(card, cards.scrub(made.output, checkout.addresses.values()))
            card = cards.with_merge_button(card) if checkout.is_linked_worktree else card
        except (Rejected, OSError) as error:  # The user must hear of the commit all the same.
            card = cards.plain_card(f"⚠️ Its next step is unknown: {error}")
        return cards.with_preface(card, done, *remarks)

    # Push

    async def _offer_push(self, checkout: Checkout, made: str = "") -> Card:
        """Shows the push that is due, or the next step if none is."""
        if not (step := checkout.push_step()):
            return cards.plain_card(_why_no_push(checkout))
        tip = await push.remote_tip(checkout, push.last_push(self._db.read))
        if commits := await push.outgoing(checkout, tip):
            async with draft.scratch_index(Repository, checkout, self._scratch) as index:
                warnings = await risks.in_commits(index, [each.id for each in commits[:_MAX_SCANNED_COMMITS]])
            if len(commits) > _MAX_SCANNED_COMMITS:
                warnings.append(f"⚠️ Only the last {_MAX_SCANNED_COMMITS} commits were searched for secrets.")
            return cards.push_card(step, commits, warnings, made)
        if not tip:
            return cards.plain_card(f"{step.remote} has all of this branch's commits.")
        card = await self._offer_request(checkout, step)
        return cards.with_preface(card, f"{step.head.branch} is pushed to {step.remote}.")

    async def _push(self, call: ActionCall, checkout: Checkout, step: PushStep) -> ActionResult:
        if checkout.push_step() != step:
            changed = "⚠️ The branch or its remote has changed since that card, so nothing was pushed."
            return cards.with_preface(await self._offer_push(checkout), changed)
        await _begin(call, "a push", step)
        return await self._tell_of_push(checkout, step, await push.push(checkout, step))

    async def _tell_of_push(self, checkout: Checkout, step: PushStep, page: str = "") -> ActionResult:
        done = f"✅ Pushed {step.head.commit[:7]} to {step.remote}/{step.head.branch}."
        remark, card = await push.set_upstream(checkout, step), cards.plain_card()
        with contextlib.suppress(GitError):  # The user must hear of the push all the same.
            card = await self._offer_request(checkout, step, page)
        card = self._fit_to_send(cards.with_preface(card, done, remark))

        def record(tx: Tx) -> Report:
            push.remember(tx, step)
            return card

        return record

    # Pull request

    async def _offer_request(self, checkout: Checkout, pushed: PushStep, page: str = "") -> Card:
        if pushed.remote != checkout.remote or pushed.head.branch == await checkout.default_branch():
            return cards.plain_card()
        if not (programs := forge.usable_programs(checkout)):
            if page:
                return cards.plain_card("To open a pull request:", page)
            needed = forge.program_for_host(checkout)
            return cards.plain_card(
                needed and f"With {needed} installed, /ship can open a {forge.NOUNS[needed]}."
            )
        with contextlib.suppress(ShipFailure):  # A tap on the button shows the cause.
            if found := await forge.find(checkout, PullRequestStep(pushed, programs[0]), ""):
                return cards.link_card(programs[0], found)
        return cards.request_card(pushed, programs, (await _request_words(checkout, pushed))[0])

    async def _open_request(self, call: ActionCall, checkout: Checkout, step: PullRequestStep) -> Card:
        noun = forge.NOUNS[step.program]
        if checkout.push_step() != step.pushed:
            changed = f"⚠️ The branch or its remote has changed since that card, so no {noun} was opened."
            return cards.with_preface(await self._offer_push(checkout), changed)
        if found := await forge.find(checkout, step, f"No {noun} was opened"):
            return cards.link_card(step.program, found)
        words = await _request_words(checkout, step.pushed)
        await _begin(call, f"the opening of a {noun}", step)
        return cards.link_card(step.program, await forge.create(checkout, step, *words), is_new=True)

    # After a kill

    async def _resume(self, checkout: Checkout, intent: ShipIntent) -> ActionResult:
        match intent:
            case CommitIntent():
                if not (made := await commit.settle(checkout, intent, self._scratch)):
                    raise ShipFailure("❌ The commit was cut short, and nothing was committed.")
                if await committing.has_hook(checkout.top, "post-commit"):
                    made.remarks.append("⚠️ Its follower died, so the post-commit hook may not have run.")
                return await self._tell_of_commit(intent.step, made)
            case PushStep():
                await push.require_arrived(checkout, intent, "was cut short")
                return await self._tell_of_push(checkout, intent)
            case PullRequestStep():
                noun = forge.NOUNS[intent.program]
                if found := await forge.find(
                    checkout, intent, f"I cannot tell whether the {noun} was opened"
                ):
                    return cards.link_card(intent.program, found, is_new=True)
                raise ShipFailure(f"❌ That was cut short, and {intent.program} finds no {noun}.")
            case _:
                assert_never(intent)

    def _fit_to_send(self, card: Card) -> Card:
        hide = self._parts.turns.host.hide_token
        text, code, file_text = (hide(encodable(part)) for part in (card.text, card.code, card.file_text))
        return replace(card, text=text, code=code, file_text=file_text)


async def _begin(call: ActionCall, subject: str, intent: ShipIntent) -> None:
    cut_short = f"⚠️ The follower died during {subject}. The next one will say what became of it."
    await call.begin(msgspec.json.encode(intent), cut_short)


async def _request_words(checkout: Checkout, pushed: PushStep) -> tuple[str, str]:
    """Words a pull request from the commits that the default branch lacks, or else from the last."""
    default, tip = await checkout.default_branch(), pushed.head.commit
    base = await checkout.resolve(f"refs/remotes/{pushed.remote}/{default}")
    base = base or await checkout.resolve(f"refs/heads/{default}")
    commits = await checkout.log(100, "--no-merges", f"{base}..{tip}") if base else []
    return proposals.pull_request_words(commits or await checkout.log(1, tip))


async def _object_to_branch(checkout: Checkout, name: str) -> str:
    """Says why the commit cannot go to a new branch of this name. Empty if it can, or if there is no name."""
    if not name:
        return ""
    if checkout.merged or not checkout.head.commit:
        return "⚠️ A first commit, or a merge's, cannot go to a new branch."
    shown = clip(printable(name), 100)
    is_valid = shown == name and not name.startswith("-") and name not in ("HEAD", "@")
    if not (is_valid and await checkout.allows_branch_name(name)):
        return f"⚠️ Git allows no branch called {shown}."
    for other in await checkout.branch_names():  # Git cannot have both a and a/b.
        if f"{other}/".startswith(f"{name}/") or name.startswith(f"{other}/"):
            return f"⚠️ The branch {printable(other)} exists, so a new one cannot be called {name}."
    return ""


def _what_changed(checkout: Checkout, step: CommitStep) -> str:
    if checkout.head.branch != step.head.branch:
        return "The branch has changed"
    if checkout.head != step.head:
        return "HEAD has moved"
    return "The files have changed" if checkout.merged == step.merged else "A merge has begun or ended"


def _why_no_push(checkout: Checkout) -> str:
    if not checkout.head.commit:
        return ""
    if not checkout.head.branch:
        return "HEAD is detached, so there is no branch to push."
    if not checkout.addresses:
        return "This repository has no remote to push to."
    return "It is not clear which remote to push to. Name one in this branch's git setting pushRemote."
