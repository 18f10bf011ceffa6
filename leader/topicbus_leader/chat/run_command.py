"""/run, as far as the leader takes part: it reads the command. The follower decides whether that may run."""

from topicbus_leader.chat import shell_text
from topicbus_leader.render.text import Text, utf16_length
from topicbus_leader.turns import git_actions
from topicbus_protocol.items import GitAction
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Tx

MAX_CHARS = 3500  # With "/run", that still fits a message that no client splits.


def request(tx: Tx, workspace_id: str, words: Text, sent_at: float) -> None:
    if utf16_length(words.text) > MAX_CHARS:
        raise Rejected(
            f"Nothing was run: a command has at most {MAX_CHARS:,} characters. Put it in a script."
        )
    git_actions.request(tx, workspace_id, GitAction("run", shell_text.read_command(words), sent_at=sent_at))
