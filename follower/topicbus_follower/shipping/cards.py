"""Words the cards of /ship. No I/O."""

import re
from collections.abc import Collection, Iterable, Sequence
from urllib.parse import unquote

from msgspec.structs import replace

from topicbus_follower.git.command import without_logins
from topicbus_follower.shipping.checkout import LoggedCommit
from topicbus_follower.shipping.draft import DraftFile
from topicbus_follower.shipping.failures import TASK_PREFIX, ShipFailure
from topicbus_follower.shipping.forge import NOUNS, PullRequest
from topicbus_follower.shipping.push import MAX_LISTED_COMMITS
from topicbus_follower.shipping.risks import mask_secrets
from topicbus_follower.shipping.steps import (
    SHIP_ACTION,
    CommitStep,
    DiffStep,
    PullRequestStep,
    PushStep,
    SkipCommitStep,
    as_action,
)
from topicbus_protocol.items import Card, CardButton, GitAction
from topicbus_shared.base.text import clip, encodable, last_lines, plural, printable

_SUBJECT = "ship"
_SHOWN_ROWS, _SHOWN_WARNINGS, _SHOWN_CHARS = 12, 5, 800
_TAIL_LINES, _TAIL_CHARS, _PROMPT_CHARS = 15, 1200, 6000
_MAX_OUTPUT_CHARS = 200_000
_LIST_FILE = "ship.txt"
_CANCEL = CardButton("Cancel")


def commit_card(
    step: CommitStep, files: Sequence[DraftFile], check: str, warnings: Sequence[str], *, can_push: bool
) -> Card:
    """Asks for a commit. If the step has a new branch, that is offered beside the current one."""
    branch, rows = step.head.branch, [_file_row(file) for file in files]
    added, removed = sum(file.lines.added for file in files), sum(file.lines.removed for file in files)
    place = f"on {branch}" if branch else "on a new branch, since HEAD is detached"
    shown_rows, shown_warnings = _first(rows, _SHOWN_ROWS), _first(warnings, _SHOWN_WARNINGS)
    message = printable(step.message, keep="\n\t")
    shown_message = (
        message if len(message) <= _SHOWN_CHARS else f"{message[:_SHOWN_CHARS]}… (see {_LIST_FILE})"
    )
    or_branch = ", or with “branch: NAME”" if step.new_branch else ""
    how_to_change = f"Reply with another message{or_branch}:"
    text = _paragraphs(
        [f"Commit {plural(len(files), 'file')} {place}? +{added:,} −{removed:,}", *shown_rows],
        [check, *shown_warnings],
        [f"New branch: {step.new_branch}" if step.new_branch else "", how_to_change],
    )

    buttons = [CardButton("Commit to a new branch" if step.new_branch else "Commit", as_action(step))]
    if step.new_branch and branch:
        buttons.append(CardButton(f"Commit to {clip(branch, 20)}", as_action(replace(step, new_branch=""))))
    if can_push:
        buttons.append(CardButton("Push earlier commits only…", as_action(SkipCommitStep())))
    buttons += [CardButton("Diff", as_action(DiffStep(step)), keeps_open=True), _CANCEL]
    card = Card(
        text, shown_message, buttons=tuple(buttons), on_reply=GitAction(SHIP_ACTION), subject=_SUBJECT
    )
    is_whole = (shown_rows, shown_warnings, shown_message) == (rows, list(warnings), message)
    return card if is_whole else _with_file(card, _LIST_FILE, _paragraphs([message], warnings, rows))


def push_card(
    step: PushStep, commits: Sequence[LoggedCommit], warnings: Sequence[str], made: str = ""
) -> Card:
    """Asks for a push. `made` is the commit that the card's preface has just named, if any."""
    rows = [f"{commit.id[:7]} {printable(commit.subject)}" for commit in commits[:MAX_LISTED_COMMITS]]
    count = plural(len(rows), "commit")
    if len(commits) > MAX_LISTED_COMMITS:
        count = f"over {count}"
    if [commit.id for commit in commits] == [made]:
        count, rows = "it", []
    shown_rows, shown_warnings = _first(rows, _SHOWN_ROWS), _first(warnings, _SHOWN_WARNINGS)
    text = _paragraphs([f"Push {count} to {step.remote}/{step.head.branch}?", *shown_rows], shown_warnings)
    card = Card(text, buttons=(CardButton("Push", as_action(step)), CardButton("Not now")), subject=_SUBJECT)
    is_whole = (shown_rows, shown_warnings) == (rows, list(warnings))
    return card if is_whole else _with_file(card, _LIST_FILE, _paragraphs(warnings, rows))


def request_card(pushed: PushStep, programs: Sequence[str], title: str) -> Card:
    buttons = [
        CardButton(f"Open a {NOUNS[program]}", as_action(PullRequestStep(pushed, program)))
        for program in programs
    ]
    text = f"Open a {NOUNS[programs[0]]}, “{printable(title)}”?"
    return Card(text, buttons=(*buttons, CardButton("Not now")), subject=_SUBJECT)


def link_card(program: str, request: PullRequest, *, is_new: bool = False) -> Card:
    noun = NOUNS[program]
    text = (
        f"✅ The {noun} is open:" if is_new else f"Its {noun} is {'merged' if request.is_merged else 'open'}:"
    )
    return plain_card(text, request.link)


def plain_card(text: str = "", link: str = "") -> Card:
    return Card(text, link=link, subject=_SUBJECT)


def failure_card(failure: ShipFailure, again: GitAction, addresses: Collection[str]) -> Card:
    output, buttons = scrub(failure.output, addresses), []
    if failure.task:
        prompt = f"{TASK_PREFIX}{failure.task}\n\n{output[-_PROMPT_CHARS:]}".strip()
        # The card stays open, so that Try again still has the message when the agent is done.
        buttons.append(CardButton("Ask the agent", prompt=prompt, keeps_open=True))
    buttons += [CardButton("Try again", again), _CANCEL]
    on_reply = GitAction(SHIP_ACTION) if failure.wants_message else None
    text = scrub(str(failure), addresses)
    return with_output(Card(text, buttons=tuple(buttons), on_reply=on_reply, subject=_SUBJECT), output)


def with_output(card: Card, output: str) -> Card:
    """Shows the end of a program's output, and attaches the rest unless the card has a file already."""
    card = replace(card, code=last_lines(output, _TAIL_LINES, _TAIL_CHARS))
    return card if card.code == output or card.file_name else _with_file(card, "output.txt", output)


def with_merge_button(card: Card) -> Card:
    merge = CardButton("Merge…", GitAction("merge"), keeps_open=bool(card.buttons))
    return replace(card, buttons=(*card.buttons[:-1], merge, *card.buttons[-1:]))


def with_preface(card: Card, *lines: str) -> Card:
    return replace(card, text=_paragraphs(lines, [card.text]))


def scrub(output: str, addresses: Collection[str]) -> str:
    """Hides likely secrets, and the logins of these remotes' addresses even where they stand alone."""
    output = encodable(output)
    for address in addresses:
        for login in re.findall(r"://(?:[^/:]*:)?([^/]+)@|[?&][^=]+=([^&]+)", address):
            for secret in (form for part in login if len(part) >= 8 for form in (part, unquote(part))):
                output = output.replace(secret, "<password>")
    return mask_secrets(without_logins(output))[-_MAX_OUTPUT_CHARS:]


def _file_row(file: DraftFile) -> str:
    (before, after), (path, added, removed) = file
    if file.change.is_submodule:
        detail = "(submodule)" if after else "(submodule, removed)"
    elif not after:
        detail = "(deleted)"
    else:
        counts = [
            f"+{added:,}" if added else "",
            f"−{removed:,}" if removed else "",
            "" if before else "(new)",
        ]
        detail = " ".join(filter(None, counts))
    return f"• {printable(path)} {detail}".rstrip()


def _first(rows: Sequence[str], limit: int) -> list[str]:
    """Picks as many whole rows as a card should show, and says where the rest are."""
    shown = list(rows[:limit])
    while sum(map(len, shown)) > _SHOWN_CHARS:
        shown.pop()
    return (
        shown
        if len(shown) == len(rows)
        else [*shown, f"…and {len(rows) - len(shown):,} more, in {_LIST_FILE}"]
    )


def _paragraphs(*groups: Iterable[str]) -> str:
    return "\n\n".join(filter(None, ("\n".join(filter(None, lines)) for lines in groups)))


def _with_file(card: Card, name: str, text: str) -> Card:
    return replace(card, file_name=name, file_text=f"{text}\n")
