"""Named features. An optional one is used only where both sides have it."""

from topicbus_protocol.errors import ProtocolError, RefusalReason

# Each comment gives the tags that the capability covers: what the leader sends; what the follower sends.
TURNS = "turns"  # prompt; started, ended, notice, declined
APPROVALS = "approvals"  # choice; asked
HANDOFF = "handoff"  # release; released
LIFECYCLE = "lifecycle"  # renew, rehome, dismiss, configure; renewed
GIT_ACTIONS = "errands"  # errand; patch, proposal
FILES = "files"  # a prompt's files; fetch
AGENT_OPTIONS = "tuning"  # tune; offered
QUEUE_CHANGES = "steering"  # stop, skip, hasten, amend, clear; hastened, amended, missed, cleared
ALLOWED_UNASKED = "allowed_unasked"  # Nothing; allowed
WHOLE_APPROVALS = "whole_approvals"  # No tags: the leader shows all of an `asked`, however long.
STEERING = "join"  # join, hasten to the front; started with `joins`
PAUSES = "pauses"  # An `ack` of reports has `delivery_head`.
AGENT_COMMANDS = "agent_commands"  # Nothing; commands
SHELL_COMMANDS = "shell_commands"  # stop_command; command_running
UNDO_TURNS = "undo_turns"  # An errand "undo" with an argument; a notice with `offer`
SUPERVISORS = "supervisors"  # Nothing; branched
SLEEP = "sleep"  # `archived` in configure; sleep, agent_state
FACTS = "facts"  # ask_facts; facts
DESK = "desk"  # watch_desk; desk_left
CARDS = "cards"  # The errands after "setup" in protocol.md; card, checked, `checkpoint` in ended
RACES = "races"  # The errand "race"; race_begun, race_step

SUPPORTED = frozenset(
    {TURNS, APPROVALS, HANDOFF, LIFECYCLE, QUEUE_CHANGES, FILES, AGENT_OPTIONS, GIT_ACTIONS, WHOLE_APPROVALS}
    | {FACTS, ALLOWED_UNASKED}
    | {STEERING, PAUSES, AGENT_COMMANDS, UNDO_TURNS, SUPERVISORS, SLEEP, SHELL_COMMANDS, DESK, CARDS}
    | {RACES}
)
REQUIRED = frozenset({TURNS})


def negotiate(offered: frozenset[str], required: frozenset[str]) -> frozenset[str]:
    """Chooses the capabilities that both sides have. Refuses a follower if either lacks a required one."""
    for side, missing in (("follower", REQUIRED - offered), ("leader", required - SUPPORTED)):
        if missing:
            raise ProtocolError(
                RefusalReason.INCOMPATIBLE, f"the {side} lacks {', '.join(sorted(missing))[:200]}"
            )
    return offered & SUPPORTED
