"""A model's failure, as each real agent passes it on."""

import pytest

from tests.external.stub_model import Fail, Say

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

MALFORMED = {
    "type": "error",
    "error": {"type": "invalid_request_error", "code": 400, "message": "It is odd."},
}


@pytest.mark.parametrize("real_agent", ["claude", "codex", "gemini", "opencode"], indirect=True)
def test_it_is_one_message_in_words_and_retry_works(cluster, real_agent, model, leader):
    model.on("fix it", Fail(400, MALFORMED))
    api = cluster.follow("api", "--agent", real_agent)
    api.say("fix it")
    failure = api.hears("This turn failed.")

    assert api.saying("It is odd.") == [failure]
    assert "{" not in failure.text and "Internal error" not in failure.text

    model.on("fix it", Say("It is fixed."))
    cluster.user.tap(failure, "Retry")
    api.hears("It is fixed.")
