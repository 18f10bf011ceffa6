"""/spend"""

from topicbus_leader.chat.slash_handlers import Invocation
from topicbus_leader.store import outbox
from topicbus_leader.turns import budget
from topicbus_leader.views import usage, usage_text
from topicbus_shared.db.transaction import Tx


def on_spend(tx: Tx, call: Invocation) -> None:
    report = usage.report(tx.db, tx.now, call.context.settings.budget)
    is_pausing = (today := report.standing) is not None and today.pause_end("") is not None
    buttons = (budget.resume_all_button(today),) if today and is_pausing else ()
    outbox.reply(tx, call.origin, usage_text.describe_usage(report, usage_text.MAX_CHAT_ROWS), buttons)
