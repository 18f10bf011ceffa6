"""The errors of the model APIs, as each real agent would get them. `agent` is a preset's name."""

import time

from tests.external.stub_steps import Fail

# These spare a test the minutes that an agent would spend on retries. pi heeds neither, and takes 14 s.
_NO_RETRY = {"x-should-retry": "false"}  # Claude's.
_RETRY_AT_ONCE = {"retry-after-ms": "1"}  # opencode's.


def usage_limit(agent, resets_at=None):
    """A used-up allowance. `resets_at` is a Unix time.

    Claude and Codex give it to the minute. The others give a wait, counted from this call. Gemini sits out
    a wait of a few minutes by itself, so give it a longer one or none.
    """
    wait_s = resets_at and round(resets_at - time.time())
    if agent == "claude":
        # With an API key, Claude ignores a subscription's headers. So the words are a subscriber's.
        clock = time.strftime(" · resets %b %-d, %-I:%M%P (UTC)", time.gmtime(resets_at)) if resets_at else ""
        return _anthropic(429, "rate_limit_error", f"You've hit your limit{clock}", _NO_RETRY)
    if agent == "codex":
        reset = {"resets_at": int(resets_at)} if resets_at else {}
        return _openai(
            429, "usage_limit_reached", "The usage limit has been reached", plan_type="plus", **reset
        )
    if agent == "gemini":
        google = "type.googleapis.com/google.rpc"
        quota = {"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}
        details = [{"@type": f"{google}.QuotaFailure", "violations": [quota]}]
        message = "You exceeded your current quota, please check your plan and billing details."
        if resets_at:
            details = [{"@type": f"{google}.RetryInfo", "retryDelay": f"{wait_s}s"}]
            message += f"\nPlease retry in {wait_s}s."
        return _google(429, "RESOURCE_EXHAUSTED", message, details=details)
    message = "Rate limit reached for requests per day."
    message += f" Please try again in {wait_s}s." if resets_at else ""
    return _openai(429, "rate_limit_exceeded", message, _RETRY_AT_ONCE)


def too_many_requests(agent):
    """Any other 429."""
    if agent == "claude":
        return _anthropic(429, "rate_limit_error", "This request would exceed your rate limit.", _NO_RETRY)
    if agent == "gemini":
        return _google(429, "RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota).")
    return _openai(429, "rate_limit_exceeded", "Rate limit reached for tokens per min.", _RETRY_AT_ONCE)


def billing(agent):
    if agent == "claude":
        message = "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing."
        return _anthropic(400, "invalid_request_error", message)
    if agent == "gemini":
        return _google(403, "PERMISSION_DENIED", "This API method requires billing to be enabled.")
    message = "You exceeded your current quota, please check your plan and billing details."
    return _openai(429, "insufficient_quota", message, _RETRY_AT_ONCE)


def payment_required(agent):
    return _any(agent, 402, "billing_error", "Payment required.")


def bad_key(agent):
    if agent == "gemini":  # Google answers 400.
        return _google(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key.")
    return unauthorized(agent)


def unauthorized(agent):
    return _any(agent, 401, "authentication_error", "Invalid API key.")


def overload(agent):
    if agent == "claude":
        return _anthropic(529, "overloaded_error", "Overloaded", _NO_RETRY)
    return _any(agent, 503, "server_is_overloaded", "The model is overloaded.")


def overflow(agent):
    if agent == "claude":
        return _anthropic(400, "invalid_request_error", "prompt is too long: 250000 tokens > 200000 maximum")
    if agent == "gemini":
        return _google(400, "INVALID_ARGUMENT", "The input token count exceeds the maximum number of tokens.")
    return _openai(400, "context_length_exceeded", "Your input exceeds the context window of this model.")


def _any(agent, status, kind, message):
    if agent == "gemini":
        return _google(status, kind, message)
    return (_anthropic if agent == "claude" else _openai)(status, kind, message, _NO_RETRY | _RETRY_AT_ONCE)


def _anthropic(status, kind, message, headers=None):
    return Fail(status, {"type": "error", "error": {"type": kind, "message": message}}, headers or {})


def _openai(status, kind, message, headers=None, **more):
    return Fail(status, {"error": {"type": kind, "code": kind, "message": message, **more}}, headers or {})


def _google(status, kind, message, **more):
    return Fail(status, {"error": {"code": status, "status": kind, "message": message, **more}})
