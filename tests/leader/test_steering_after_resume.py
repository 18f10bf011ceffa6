"""A steer that comes before the follower has confirmed the place of a pause's rerun."""

import time

from tests.leader.rig import Rig
from topicbus_protocol.items import Blocker, TurnOutcome


def test_a_steer_right_after_a_resume_lets_no_waiting_prompt_pass_the_rerun():
    api = Rig().workspace("api").connect()
    api.say("first"), api.say("second")
    api.sync()
    api.start_turn()
    blocker = Blocker("usage_limit", resets_at=time.time() + 7200)
    api.end_turn(TurnOutcome.FAILED, text="", detail="No more for now.", blocker=blocker)
    api.sync()

    api.say("/resume")
    api.say("/steer use tabs")

    assert api.run_all() == ["first", "use tabs", "second"]
