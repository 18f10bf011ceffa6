"""/history: a few past turns at a time, with buttons for a whole turn and for earlier ones.

It runs inside the poll's write, which every workspace waits for. So a search stops after `SEARCH_S`, says how
far it came, and has a button that goes on from there.
"""

import contextlib
import re

from topicbus_leader.model.address import Origin
from topicbus_leader.model.search import Search
from topicbus_leader.model.state import TurnState
from topicbus_leader.model.user_message import without_sender
from topicbus_leader.render.answer import MAX_PARTS
from topicbus_leader.render.cost import render_cost
from topicbus_leader.render.file_names import unlinked
from topicbus_leader.render.markdown import render
from topicbus_leader.render.notice import notice
from topicbus_leader.render.split import split
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import history, lookup, outbox, records
from topicbus_leader.store.history import HistoryQuery
from topicbus_leader.store.outbox import Button, SendMessage
from topicbus_leader.turns.rendering import MAX_THREAD_COST
from topicbus_leader.views import transcript
from topicbus_leader.views.transcript import Exchange, HistoryPage, PastApproval
from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import clip, plural
from topicbus_shared.base.times import parse_since, show_when
from topicbus_shared.db.transaction import Tx

BUTTON_PREFIX = "history"
SEARCH_S = 0.1

_EARLIER, _WHOLE = "before", "turn"
_TURNS, _MAX_TURNS = 5, 10
_MAX_TIME_WORDS = 4
_PROMPT_CHARS, _ANSWER_CHARS, _LEAD_CHARS = 70, 110, 25
_WHOLE_PROMPT_CHARS, _WHOLE_APPROVALS, _WHOLE_UNASKED = 1000, 10, 30


def post(tx: Tx, origin: Origin, workspace_id: str, argument: str) -> None:
    """Replies to `/history [WORDS] [TIME]` or `/history COUNT`."""
    if count := re.fullmatch(r"(?i)(?:last +)?([1-9][0-9]?)(?: +turns?)?", argument):
        query = HistoryQuery(workspace_id, origin.place, "", 0.0, min(int(count[1]), _MAX_TURNS))
    else:
        Search(argument)  # It refuses a long one before that is tried as a time.
        query = HistoryQuery(workspace_id, origin.place, *_words_and_time(argument, tx.now), _TURNS)
    key = digest(origin.place.chat_id, origin.message_id)[:10]
    text, buttons = _describe(tx, key, query, history.NEWEST)
    if buttons:
        history.save_query(tx, key, query)
    outbox.reply(tx, origin, text, buttons)


def press(tx: Tx, key: str, action: str, argument: str) -> str | None:
    """Handles a tap. Returns the toast, or None if the search is no longer known."""
    if (query := history.saved_query(tx.db, key)) is None:
        return None
    if action == _EARLIER and re.fullmatch(r"[0-9]{1,18}", argument):
        text, buttons = _describe(tx, key, query, int(argument))
        outbox.post_to_place(tx, query.place, text, buttons=buttons)
    elif action == _WHOLE:
        if (turn := records.own_turn(tx.db, query.workspace_id, argument)) is None:
            raise Rejected("That turn is no longer kept.")
        _post_whole(tx, query, transcript.exchange_of(tx.db, turn))
    else:
        return None
    return "It is below."


def _words_and_time(argument: str, now: float) -> tuple[str, float]:
    """Takes a time off the end or the start. Digits alone, as in `404` or `python 3.12`, are words."""
    words = re.sub(r"(?i)(?<!\S)(--|—|–)(search|(?=since\b))=?", "", argument).split()
    for count in range(min(len(words), _MAX_TIME_WORDS), 0, -1):
        for when, rest in ((words[-count:], words[:-count]), (words[:count], words[count:])):
            is_in_quotes = len(re.findall('["“”„]', " ".join(rest))) % 2
            if not is_in_quotes and not re.fullmatch(r"[\d., ]+", " ".join(when)):
                with contextlib.suppress(ConfigError):
                    return " ".join(rest), parse_since(" ".join(when), now)
    return " ".join(words), 0.0


def _describe(tx: Tx, key: str, query: HistoryQuery, before: int) -> tuple[Text, tuple[Button, ...]]:
    page, search = transcript.page(tx.db, query, before, SEARCH_S), Search(query.words)
    text, buttons = _heading(tx, query, page, is_first=before == history.NEWEST), []
    for number, exchange in enumerate(reversed(page.exchanges), 1):  # The newest is last, as in a chat.
        text += Text("\n\n") + styled("bold", f"{number} · {_when_and_state(exchange, tx.now)}")
        text += unlinked("".join(f"\n{line}" for line in _summary(exchange, search)))
        data = f"{BUTTON_PREFIX}:{key}:{_WHOLE}:{exchange.id}"
        buttons.append(Button(f"Show {number}", data, beside=number % 5 != 1))
    if page.cut_at is not None:
        note = f"Searched only back to {show_when(page.cut_at, tx.now)}, so as not to hold up other work."
        text += Text("\n\n") + styled("italic", note)
    if page.next_before is not None:
        label = "Earlier" if page.cut_at is None else "Search further back"
        buttons.append(Button(label, f"{BUTTON_PREFIX}:{key}:{_EARLIER}:{page.next_before}"))
    return text, tuple(buttons)


def _heading(tx: Tx, query: HistoryQuery, page: HistoryPage, *, is_first: bool) -> Text:
    """Says what was found, and how the command was understood."""
    noun = "turn" if is_first else "earlier turn"
    if not page.exchanges and records.workspace(tx.db, query.workspace_id).is_busy:
        noun = noun.replace("turn", "finished turn")
    found = plural(len(page.exchanges), noun) if page.exchanges else f"no {noun}"
    if is_first and page.exchanges and page.next_before is not None and page.cut_at is None:
        found = f"the last {found.removeprefix('1 ')}"
    words = query.words.strip('"“”„') if re.fullmatch('["“„][^"“”„]*["”“]', query.words) else query.words
    found += f" with “{words}”" * bool(words) + f" since {show_when(query.since, tx.now)}" * bool(query.since)
    if not page.exchanges:
        found += " so far." if page.cut_at is not None or not (words or query.since) else "."
    return styled("bold", lookup.shown_name_of(tx.db, query.workspace_id)) + unlinked(f": {found}")


def _when_and_state(exchange: Exchange, now: float) -> str:
    state = "" if exchange.state == TurnState.ANSWERED else f" · {exchange.state}"
    return show_when(exchange.sent_at, now) + state


def _summary(exchange: Exchange, search: Search) -> list[str]:
    """Gives a line each to the prompt, the approvals and the answer, around what was searched for."""
    lines = [f"💬 {_snippet(without_sender(exchange.prompt), search, _PROMPT_CHARS) or '(no text)'}"]
    if approvals := exchange.approvals:
        asked = [f"{each.title} {each.detail} {each.reason} {each.answer}" for each in approvals]
        hits = (index for index, words in enumerate(asked) if search.find(words) is not None)
        shown = approvals[next(hits, -1)]
        others = f" (+{len(approvals) - 1} more)" * (len(approvals) > 1)
        question = _snippet(_question(shown), search, _PROMPT_CHARS)
        lines.append(f"🔐 {question} → {clip(_outcome(shown), 40)}{others}")
    if answer := _snippet(f"{exchange.answer} {exchange.detail}", search, _ANSWER_CHARS):
        lines.append(f"🤖 {answer}")
    return lines


def _snippet(text: str, search: Search, limit: int) -> str:
    hit = search.find(text) or 0
    start = 0 if hit < limit // 2 else hit - _LEAD_CHARS
    if start and (space := text.find(" ", start, hit)) >= 0:
        start = space
    words = re.sub(r"\*\*|`+|(?m:^#+ )", "", text[start : start + 10 * limit])
    return clip("…" * bool(start) + " ".join(words.split()), limit)


def _question(approval: PastApproval) -> str:
    detail = "" if approval.detail in approval.title else approval.detail
    return " · ".join(filter(None, (approval.title, detail, approval.reason)))


def _outcome(approval: PastApproval) -> str:
    return approval.answer or "not answered"


def _approval_lines(approvals: list[PastApproval]) -> Text:
    """Lists those that the user was asked first, so that many others cannot crowd them out."""
    asked = [approval for approval in approvals if not approval.unasked][:_WHOLE_APPROVALS]
    unasked = [approval for approval in approvals if approval.unasked][:_WHOLE_UNASKED]
    text = Text()
    for approval in asked:
        text += unlinked(f"\n🔐 {_one_line(approval, 200)} → {_outcome(approval)}")
    if unasked:
        text += "\nAllowed without asking:"
        text += unlinked("".join(f"\n• {_one_line(approval, 100)}" for approval in unasked))
    if unlisted := len(approvals) - len(asked) - len(unasked):
        text += notice(f"\n… and {unlisted:,} more. `topicbus history` has them all.")
    return text


def _one_line(approval: PastApproval, limit: int) -> str:
    return clip(" ".join(_question(approval)[:1000].split()), limit)


def _post_whole(tx: Tx, query: HistoryQuery, exchange: Exchange) -> None:
    """Posts a turn with its whole answer. One that is long, or slow to lay out, goes as a file."""
    name = lookup.shown_name_of(tx.db, query.workspace_id)
    text = styled("bold", f"{name} · {_when_and_state(exchange, tx.now)}") + "\n"
    text += styled("blockquote", clip(without_sender(exchange.prompt), _WHOLE_PROMPT_CHARS))
    text += _approval_lines(exchange.approvals)
    if exchange.detail:
        text += Text("\n\n") + styled("italic", clip(exchange.detail, 1000))
    is_quick = render_cost(exchange.answer) <= MAX_THREAD_COST
    whole = text + "\n\n" + render(exchange.answer) if is_quick and exchange.answer.strip() else text
    if is_quick and len(split(whole)) <= MAX_PARTS:
        outbox.post_to_place(tx, query.place, whole)
    elif outbox.has_room(tx.db, query.place):
        outbox.post_to_place(tx, query.place, text)
        upload = outbox.store_upload(tx, "answer.md", exchange.answer.encode())
        message = SendMessage(Text("Here is the whole answer."), place=query.place, upload=upload)
        outbox.append(tx, outbox.lane_of(query.place), message)
