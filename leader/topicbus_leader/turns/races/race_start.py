"""The start of a race: its request is checked, its worktrees are assigned, and its entrants get the prompt.

The rules:

1. A refusal keeps the prompt in a dialog, so that it need not be written again.
2. An entrant is started as a worktree of /branch is: by an assignment, and an opening that waits for it.
3. Its prompt is queued in the commit that ends its stage `STARTING`, so exactly once.
"""

from msgspec.structs import replace

from topicbus_leader.model.address import Origin
from topicbus_leader.model.commands import QueueTurn
from topicbus_leader.model.race import (
    MAX_ENTRANTS,
    MAX_OPEN,
    MIN_ENTRANTS,
    Entrant,
    EntrantStage,
    Race,
    RaceRequest,
    entrants_for,
    in_words,
)
from topicbus_leader.model.user_message import prompt_excerpt, without_sender
from topicbus_leader.render.notice import notice
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import (
    assignments,
    bindings,
    dialogs,
    engine,
    followers,
    leader_state,
    lookup,
    openings,
    outbox,
    races,
    records,
)
from topicbus_leader.store.openings import Asker, DirectoryRequest
from topicbus_leader.store.outbox import Button, CloseButtons
from topicbus_leader.turns import question_quote, queue
from topicbus_protocol import capabilities
from topicbus_protocol.items import RaceBegun, RaceWorktree
from topicbus_protocol.messages import MAX_PROMPT_CHARS
from topicbus_protocol.races import RaceErrand, RaceStep
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.naming import workspace_name
from topicbus_shared.base.text import clip, plural
from topicbus_shared.config.agents import is_agent_name
from topicbus_shared.db.transaction import Reader, Tx

USAGE = "/race claude codex: TEXT gives TEXT to two to four agents, each in a worktree of its own."

_MAX_CAUSE_CHARS = 400  # Four of them and the remarks fit one card.
_MAX_REFUSAL_CHARS = 3000
_MAX_QUOTED_CHARS = 1900  # It fits one message, even if each character is two UTF-16 units.


def request(tx: Tx, max_slots: int, asked: RaceRequest, *, objection: str = "") -> None:
    """Takes the user's request, once. With an `objection`, it is only offered for another try."""
    if not (without_sender(asked.prompt.text).strip() or asked.prompt.files):
        raise Rejected(f"{USAGE} Write it in the same message.")
    if len(asked.prompt.text) > MAX_PROMPT_CHARS:
        raise Rejected(
            f"A race's prompt is at most {MAX_PROMPT_CHARS:,} characters. Send the rest as a file."
        )
    bindings.require(tx.db, asked.workspace_id)
    if not engine.claim_request_id(tx, digest("race", asked.prompt.id)):
        return
    if refusal := objection or _reason_to_refuse(tx.db, max_slots, asked):
        offer_again(tx, asked, refusal)
    else:
        _begin(tx, asked)


def try_again(tx: Tx, max_slots: int, dialog: dialogs.RaceRetryDialog) -> str:
    """Handles a tap on a refused race. Returns the verdict."""
    if refusal := _reason_to_refuse(tx.db, max_slots, dialog.request):
        raise Rejected(refusal)
    _begin(tx, dialog.request)
    return "Asked."


def try_with_agents(
    tx: Tx, max_slots: int, dialog: dialogs.RaceRetryDialog, agents: tuple[str, ...], reply: Origin
) -> None:
    """Handles a reply to a refused race."""
    asked = replace(dialog.request, agents=agents, prompt=replace(dialog.request.prompt, origin=reply))
    dialogs.close(tx, dialog, "Answered below.")
    if refusal := _reason_to_refuse(tx.db, max_slots, asked):
        offer_again(tx, asked, refusal)
    else:
        _begin(tx, asked)


def offer_again(tx: Tx, asked: RaceRequest, refusal: str) -> None:
    text = notice(f"No race began. {clip(refusal, _MAX_REFUSAL_CHARS)}\n")
    text += styled("blockquote", _summary(asked))
    text += "\nThis is kept. To race it, reply with the agents' names"
    choices = [dialogs.CANCEL_BUTTON]
    if not _fault_in_names(asked.agents):
        choices.insert(0, Button(clip(f"Race {in_words(asked.agents)}", 60), dialogs.CONFIRM))
        text += ", or tap below"
    dialog, origin = dialogs.RaceRetryDialog(asked), asked.prompt.origin
    dialogs.ask_in_lane(tx, asked.workspace_id, dialog, text + ".", choices, origin)


def apply_begun(tx: Tx, workspace_id: str, begun: RaceBegun) -> None:
    """Assigns the worktrees that the follower has made, or passes on its refusal."""
    race = races.get(tx.db, begun.race_id)
    if race is None and not begun.failure:
        _discard(tx, workspace_id, begun)
    if race is None or race.workspace_id != workspace_id or race.has_begun:
        return
    if begun.failure:
        give_up(tx, race, begun.failure)
        return
    made = {worktree.agent: worktree for worktree in begun.worktrees}
    missing = RaceWorktree("", failure="Its worktree was not made.")
    entrants = tuple(
        _assign(tx, race, entrant, made.get(entrant.label, missing)) for entrant in race.entrants
    )
    remarks = clip(begun.remarks, _MAX_CAUSE_CHARS)
    races.save(tx, replace(race, has_begun=True, remarks=remarks, entrants=entrants))


def give_up(tx: Tx, race: Race, cause: str) -> None:
    """Calls off a race that could not begin, and offers it again."""
    agents = tuple(entrant.agent for entrant in race.entrants)
    offer_again(tx, RaceRequest(race.workspace_id, agents, races.prompt_of(tx.db, race.id)), cause)
    call_off(tx, race)


def call_off(tx: Tx, race: Race) -> None:
    """Ends a race whose worktrees have not been reported. Any that are still made are removed."""
    if race.card_digest:
        outbox.append(tx, race.workspace_id, CloseButtons(race.card_ref, "", text=Text("🏁 No race began.")))
    races.remove(tx, race.id)


def is_settled(db: Reader, race: Race, entrant: Entrant) -> bool:
    """Checks that an entrant which is starting has got a follower, or never will."""
    if entrant.stage is not EntrantStage.STARTING or not race.has_begun:
        return False
    opening = openings.get(db, _opening_id(race, entrant))
    return opening is None or opening.result is not None


def finish_start(tx: Tx, race: Race, entrant: Entrant) -> Entrant:
    """Queues the prompt of an entrant whose start has settled, or records why it has none."""
    opening, workspace_id = openings.get(tx.db, _opening_id(race, entrant)), entrant.workspace_id
    if opening and opening.failed:
        return _unstarted(entrant, opening.result or "")
    if bindings.get_live(tx.db, workspace_id) is None:
        return _unstarted(entrant, "Its workspace is gone.")
    prompt, prompt_id = races.prompt_of(tx.db, race.id), turn_id(race, entrant)
    queue.sync_configuration(tx, workspace_id)  # It may have registered before it was known as an entrant.
    receipt = queue.enqueue(tx, QueueTurn(workspace_id, prompt_id, prompt.text, files=prompt.files))
    if receipt.refusal:
        return _unstarted(entrant, receipt.refusal.text)
    words = without_sender(prompt.text).strip() or race.summary
    heading = Text(f"🏁 From the race in {lookup.shown_name_of(tx.db, race.workspace_id)}:\n")
    text = heading + styled("blockquote", clip(words, _MAX_QUOTED_CHARS))
    question_quote.announce(tx, workspace_id, prompt_id, text)
    return replace(entrant, stage=EntrantStage.PROMPTED)


def forget_starts(tx: Tx) -> None:
    """Keeps a backup's entrants that have no prompt yet from getting it, since it may have run since."""
    cause = "The store was restored from a backup."
    for race in races.every(tx.db):
        entrants = (_unstarted(e, cause) if e.stage is EntrantStage.STARTING else e for e in race.entrants)
        races.save(tx, replace(race, entrants=tuple(entrants)))


def turn_id(race: Race, entrant: Entrant) -> str:
    return digest("race", race.id, entrant.label)


def send(tx: Tx, workspace_id: str, errand: RaceErrand) -> None:
    followers.deliver(tx, workspace_id, errand.as_action())


def offline_reason(db: Reader, workspace_id: str) -> str:
    """Says why the workspace that a race began in cannot act now. Empty if it can."""
    if not followers.get(db, workspace_id).is_away:
        return ""
    return f"{lookup.shown_name_of(db, workspace_id)} is offline. Try again when it is back."


def _begin(tx: Tx, asked: RaceRequest) -> None:
    race_id = digest("race", asked.prompt.id, leader_state.next_revision(tx), tx.now)
    race = Race(race_id, asked.workspace_id, tx.now, _summary(asked), entrants_for(asked.agents))
    races.add(tx, race, asked.prompt)
    labels = tuple(entrant.label for entrant in race.entrants)
    send(tx, race.workspace_id, RaceErrand(RaceStep.BEGIN, race.id, agents=labels))


def _summary(asked: RaceRequest) -> str:
    return prompt_excerpt(asked.prompt.text) or clip(", ".join(file.name for file in asked.prompt.files), 120)


def _fault_in_names(agents: tuple[str, ...]) -> str:
    if not MIN_ENTRANTS <= len(agents) <= MAX_ENTRANTS:
        return f"It takes two to four agents, and you named {len(agents) or 'none'}."
    odd = next((agent for agent in agents if not is_agent_name(agent)), None)
    return f"“{clip(odd, 40)}” is no agent's name." if odd else ""


def _reason_to_refuse(db: Reader, max_slots: int, asked: RaceRequest) -> str:
    """Checks what the leader can know. Only the machine knows its agents and its repository."""
    if bindings.get_live(db, asked.workspace_id) is None:
        return "Its workspace has been deleted."
    if reason := _fault_in_names(asked.agents) or offline_reason(db, asked.workspace_id):
        return reason
    if not followers.get(db, asked.workspace_id).can(capabilities.RACES):
        return "This workspace's follower cannot run a race. Upgrade it."
    if len(open_races := races.every(db)) >= MAX_OPEN:
        names = in_words(sorted({lookup.shown_name_of(db, race.workspace_id) for race in open_races}))
        return f"{MAX_OPEN} races are open already, in {names}. Send /race there, and end one on its card."
    if (free := _free_slots(db, max_slots)) < len(asked.agents):
        return (
            f"Each agent needs a slot, and there {'is' if free == 1 else 'are'} {plural(free, 'free slot')}. "
            "Use /cleanup or /delete, or raise `max_slots`."
        )
    return ""


def _free_slots(db: Reader, max_slots: int) -> int:
    """Counts the slots that nothing has or is about to take. A race must not evict a workspace."""
    promised = [
        entrant
        for race in races.every(db)
        for entrant in race.entrants
        if entrant.stage is EntrantStage.STARTING and bindings.get(db, entrant.workspace_id) is None
    ]
    taken = sum(binding.slot < max_slots for binding in bindings.every(db))
    return max(max_slots - taken - len(promised), 0)


def _assign(tx: Tx, race: Race, entrant: Entrant, worktree: RaceWorktree) -> Entrant:
    if entrant.stage is not EntrantStage.STARTING:
        return entrant
    if worktree.failure:
        return _unstarted(entrant, worktree.failure)
    machine = records.workspace(tx.db, race.workspace_id).machine
    name = workspace_name(worktree.path, worktree.name)
    workspace_id = assignments.assign(
        tx, machine, worktree.path, name, ""
    )  # Its saved options name the agent.
    if not (bindings.get_live(tx.db, workspace_id) and followers.get(tx.db, workspace_id).online):
        opening_id = _opening_id(race, entrant)
        openings.add(tx, opening_id, DirectoryRequest(Asker(), machine, worktree.path, name=name))
        openings.await_follower(tx, opening_id, workspace_id)
    return replace(entrant, workspace_id=workspace_id)


def _discard(tx: Tx, workspace_id: str, begun: RaceBegun) -> None:
    """Clears up after a race that was given up before its worktrees were reported. No prompt ran in them."""
    for worktree in begun.worktrees:
        if worktree.is_followed:
            text = f"A race that was called off had started {worktree.name}. /unbranch there removes it."
            outbox.post(tx, workspace_id, text)
        else:
            send(tx, workspace_id, RaceErrand(RaceStep.REMOVE, begun.race_id, worktree.agent))
    send(tx, workspace_id, RaceErrand(RaceStep.CLEAR, begun.race_id))


def _unstarted(entrant: Entrant, cause: str) -> Entrant:
    return replace(entrant, stage=EntrantStage.UNSTARTED, problem=clip(cause, _MAX_CAUSE_CHARS))


def _opening_id(race: Race, entrant: Entrant) -> str:
    return digest("race opening", race.id, entrant.label)
