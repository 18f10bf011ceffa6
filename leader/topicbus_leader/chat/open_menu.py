"""/open: the list of repositories, and the choice of a machine. `workspaces/opening.py` goes on from there.

The list is made when it is asked for, so a repository that was cloned a moment ago is in it.
"""

import math
from collections.abc import Mapping

from msgspec.structs import replace

from topicbus_leader.chat import repository_search
from topicbus_leader.chat.repository_search import SearchResult
from topicbus_leader.model.address import Origin, Place
from topicbus_leader.render.notice import notice
from topicbus_leader.render.text import Text
from topicbus_leader.store import bindings, dialogs, hosts, openings, outbox, records
from topicbus_leader.store.dialogs import FoundRepository, RepositoryDialog
from topicbus_leader.store.openings import Asker, DirectoryRequest, OpeningRecord, RepositorySearch
from topicbus_leader.store.outbox import Button
from topicbus_leader.workspaces import opening
from topicbus_protocol.messages import Inventory
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import clip, excerpt, printable
from topicbus_shared.db.transaction import Reader, Tx

_PAGE, _REPOSITORY, _COPY = "page", "repository", "copy"
_PAGE_SIZE = 8
_MAX_LISTED = 200
_MAX_QUERY_CHARS = 1000
_MAX_LABEL_CHARS = 48
_NO_ROOTS = (
    "`roots` is not set{on}, so the chat may open nothing. Run `topicbus init` there, or put "
    'roots = ["~/code"] in its config. Then run `topicbus restart`.'
)


def request_search(tx: Tx, request_id: str, where: Origin | Place, words: str = "") -> None:
    if len(words) > _MAX_QUERY_CHARS:
        raise Rejected("That is too long for a name or a path. /open alone lists the repositories.")
    openings.add(tx, request_id, RepositorySearch(_asker_at(where), words.strip()))


def request_workspace(
    tx: Tx, request_id: str, place: Place, workspace_id: str, *, asks_for_agent: bool
) -> None:
    """Asks to open a workspace that exists, with its last agent or with one that the user chooses."""
    if bindings.get_live(tx.db, workspace_id) is None:
        raise Rejected("That workspace has been deleted. /open makes another.")
    workspace = records.workspace(tx.db, workspace_id)
    request = DirectoryRequest(
        _asker_at(place), workspace.machine, workspace.path, "", workspace.name, asks_for_agent
    )
    openings.add(tx, request_id, request)


def answer_search(tx: Tx, record: OpeningRecord, answers: Mapping[str, Inventory | None]) -> None:
    """Opens the one repository that the user named, or else lists those that they may mean."""
    assert isinstance(record.request, RepositorySearch)
    try:
        with tx.attempt():
            _answer_search(tx, record.id, record.request, answers)
    except Rejected as refusal:
        openings.finish(tx, record, str(refusal), failed=True)
    else:
        openings.finish(tx, record, "")


def press(
    tx: Tx, request_id: str, key: str, dialog: RepositoryDialog, choice: str, argument: str
) -> str | None:
    """Handles a tap in the list. Returns the toast, or None if the dialog has no such choice."""
    first, _, second = argument.partition(".")
    if not first.isdecimal():
        return None
    if choice == _PAGE:
        dialogs.show_other_choices(tx, key, dialog.lane, *_page(dialog, int(first)))
        return f"Page {int(first) + 1}."
    if int(first) >= len(dialog.found):
        return None
    copies = dialog.found[int(first)].copies
    if choice == _REPOSITORY and len(copies) > 1:
        dialogs.show_other_choices(tx, key, dialog.lane, *_machine_choices(tx.db, dialog, int(first)))
        return "Choose where."
    if (index := int(second) if second.isdecimal() else 0) >= len(copies):
        return None
    machine, path = copies[index]
    openings.add(tx, request_id, DirectoryRequest(Asker(dialog.lane), machine, path, dialog.agent))
    dialogs.close(tx, dialog, verdict := f"Chose {path}{hosts.on_machine(tx.db, machine)}.")
    return clip(verdict, 200)


def search_again(tx: Tx, request_id: str, origin: Origin, dialog: RepositoryDialog, words: str) -> None:
    """Takes a reply to the list for a search."""
    request_search(tx, request_id, origin, words)
    dialogs.close(tx, dialog, f"Searched for “{excerpt(words)}”.")


def _asker_at(where: Origin | Place) -> Asker:
    return (
        Asker(outbox.lane_of(where.place), where)
        if isinstance(where, Origin)
        else Asker(outbox.lane_of(where))
    )


def _answer_search(
    tx: Tx, opening_id: str, request: RepositorySearch, answers: Mapping[str, Inventory | None]
) -> None:
    inventories = {machine: answer for machine, answer in answers.items() if answer and answer.roots}
    if not inventories:
        running = [machine for machine, answer in answers.items() if answer]
        if running:
            raise Rejected(_NO_ROOTS.format(on=hosts.on_machine(tx.db, running[0])))
        raise Rejected(opening.no_supervisor(tx.db, next(iter(answers), hosts.leader_scope(tx.db))))
    result, asker = repository_search.search(request.words, inventories), request.asker
    if result.query and not result.found:
        # It may be a directory that is no repository, or that the search missed. Only its machine can tell.
        if len(inventories) > 1 and not repository_search.is_path(result.query):
            raise Rejected(f"No repository matches “{excerpt(result.query)}”. /open alone lists them.")
        copies = tuple((machine, result.query) for machine in inventories)
        result = result._replace(found=[FoundRepository(result.query, copies)], is_exact=True)
    if not result.found:
        roots = ", ".join(
            f"{root}{hosts.on_machine(tx.db, machine)}"
            for machine, each in inventories.items()
            for root in each.roots
        )
        raise Rejected(
            f"There is no git repository in {clip(roots, 2000)}. /open PATH opens any directory there."
        )
    is_chosen = len(result.found) == 1 and (result.is_exact or bool(result.agent))
    if is_chosen and len(copies := result.found[0].copies) == 1:
        openings.add(tx, digest(opening_id, "found"), DirectoryRequest(asker, *copies[0], result.agent))
        return
    names = hosts.names(tx.db)
    found = [_with_machine(names, each) if len(answers) > 1 else each for each in result.found[:_MAX_LISTED]]
    dialog = RepositoryDialog(
        opening_id, asker.lane, _heading(names, result, answers, asker), tuple(found), result.agent
    )
    text, choices = _machine_choices(tx.db, dialog, 0) if is_chosen else _page(dialog, 0)
    dialogs.ask_in_lane(tx, asker.lane, dialog, text, choices, asker.reply_to)


def _with_machine(names: Mapping[str, str], found: FoundRepository) -> FoundRepository:
    (machine, _), *others = found.copies
    name = names.get(machine, machine)
    return replace(found, label=f"{found.label} · {name}") if name and not others else found


def _heading(
    names: Mapping[str, str], result: SearchResult, answers: Mapping[str, Inventory | None], asker: Asker
) -> str:
    lines = [
        f"Open which of these, for “{excerpt(result.query)}”?" if result.query else "Open which repository?"
    ]
    if len(result.found) > _MAX_LISTED:
        lines.append(f"These are the latest {_MAX_LISTED} of {len(result.found):,}.")
    if len(result.found) > _PAGE_SIZE:
        can_reply = not ((place := outbox.place_of(asker.lane)) and place.is_terminal)
        lines.append(f"To search, {'reply' if can_reply else 'send /open'} with part of a name.")
    for machine, answer in answers.items():
        where = names.get(machine, machine) or "the bot's machine"
        if answer is None:
            lines.append(f"Those on {where} are missing: `topicbus up` is not running there.")
        elif answer.is_partial:
            lines.append(f"Some on {where} may be missing, as its `roots` are large. /open PATH opens any.")
    return clip("\n".join(lines), 3000)


def _page(dialog: RepositoryDialog, number: int) -> tuple[Text, list[Button]]:
    pages = math.ceil(len(dialog.found) / _PAGE_SIZE)
    start = (number := min(number, pages - 1)) * _PAGE_SIZE
    choices = [
        Button(_label(found.label), f"{_REPOSITORY}:{index}")
        for index, found in enumerate(dialog.found[start : start + _PAGE_SIZE], start)
    ]
    if number:
        choices.append(Button("‹ Back", f"{_PAGE}:{number - 1}"))
    if number < pages - 1:
        choices.append(Button("More ›", f"{_PAGE}:{number + 1}", beside=number > 0))
    position = f"\nPage {number + 1} of {pages}, the latest used first." if pages > 1 else ""
    return notice(dialog.heading + position), [*choices, replace(dialogs.CANCEL_BUTTON, beside=pages > 1)]


def _machine_choices(db: Reader, dialog: RepositoryDialog, index: int) -> tuple[Text, list[Button]]:
    found = dialog.found[index]
    names = [hosts.name_of(db, each) or "The bot's machine" for each, _ in found.copies[: _PAGE_SIZE * 2]]
    lines = [f"{name}: {clip(path, 200)}" for name, (_, path) in zip(names, found.copies, strict=False)]
    labels = names if len(set(names)) == len(names) else [path for _, path in found.copies[: len(names)]]
    choices = [Button(_label(label), f"{_COPY}:{index}.{number}") for number, label in enumerate(labels)]
    return Text("\n".join([f"Open {_label(found.label)} where?", *lines])), [*choices, dialogs.CANCEL_BUTTON]


def _label(text: str) -> str:
    """Keeps the end of a long name or path, which tells it from the others."""
    text = printable(text)
    return text if len(text) <= _MAX_LABEL_CHARS else f"…{text[1 - _MAX_LABEL_CHARS :]}"
