"""Decides whether a model's error would fail the next prompt too, and until when."""

import re

from topicbus_follower.runners.acp_errors import AgentError
from topicbus_follower.runners.dialects import Dialect
from topicbus_follower.runners.reset_times import reset_time
from topicbus_protocol.items import Blocker, BlockerKind

# Some agents pass on only the words of whichever provider they use.
_BILLING = re.compile(
    r"credit balance|insufficient[ _](quota|credits|balance|funds)|payment (is )?required|add funds"
    r"|requires billing|billing (is )?(not |dis)(active|en|abled)|credits are depleted",
    re.IGNORECASE,
)
_QUOTA = "check your plan and billing details"  # OpenAI means the money. Google means a limit that resets.
_LIMIT = re.compile(
    r"(rate|usage)[ _-]limit|too many requests|resource[ _](has been )?exhausted|quota exceeded",
    re.IGNORECASE,
)
_CREDENTIALS = re.compile(
    r"(invalid|incorrect|missing|no) (x-)?api[ _-]key|api key (is )?(not valid|invalid|missing|expired)"
    r"|unauthorized|failed to authenticate|authentication[ _](error|failed|fails)|token has expired",
    re.IGNORECASE,
)


def blocker_of(error: AgentError, dialect: Dialect, now: float) -> Blocker | None:
    resets_at = reset_time(error.words, now)
    if (kind := _kind(error, dialect, has_reset=bool(resets_at))) is None:
        return None
    return Blocker(kind, resets_at if kind is BlockerKind.USAGE_LIMIT else 0)


def _kind(error: AgentError, dialect: Dialect, *, has_reset: bool) -> BlockerKind | None:
    status = error.http_status
    if error.needs_sign_in or status == 401:
        return BlockerKind.CREDENTIALS
    if status >= 500:  # The provider's own trouble, whatever its words.
        return None
    if status == 402 or _BILLING.search(error.message) or _BILLING.search(error.words):
        return BlockerKind.BILLING
    if kind := dialect.blocker_kind(error):
        return kind
    if _QUOTA in error.words:
        return BlockerKind.USAGE_LIMIT if has_reset else BlockerKind.BILLING
    if status == 429 or _LIMIT.search(error.words):
        return BlockerKind.USAGE_LIMIT
    return BlockerKind.CREDENTIALS if _CREDENTIALS.search(error.words) else None
