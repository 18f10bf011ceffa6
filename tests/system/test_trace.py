"""Finding out what became of a prompt: afterwards with `topicbus trace`, and as it happens with the tap."""

import json
import re

from tests.support.cluster import wait_for
from tests.system.test_tap import lines, listen


def last_prompt_id(cluster):
    return re.findall(r"^## .* · (\w+)$", cluster.ok("history", "api"), re.MULTILINE)[-1]


def trace(cluster, prompt_id):
    return json.loads(cluster.ok("trace", prompt_id, "--json"))


def test_a_trace_shows_the_whole_path_and_each_try_with_no_tap_and_no_leader(cluster, leader, api):
    question = api.ask("choose Yes No")
    prompt_id = last_prompt_id(cluster)
    wait_for(lambda: trace(cluster, prompt_id)["waiting_for"] == "an answer to its request")
    for kind in ("429", "lost_reply"):
        cluster.sim.fail(kind, "sendMessage")
    cluster.user.tap(question, "Yes")
    wait_for(lambda: len(api.saying("chose Yes")) == 2 and not trace(cluster, prompt_id)["waiting_for"])
    leader.stop()

    found = trace(cluster, prompt_id)
    assert (found["workspace"], found["state"]) == ("api", "answered")
    assert [step["step"] for step in found["steps"] if step["step"] != "send"] == [
        *("update", "delivery", "start", "request", "verdict", "end")
    ]
    asking, closing, flooded, lost, repeated = (s["detail"] for s in found["steps"] if s["step"] == "send")
    assert (asking, closing) == ("message with buttons: done", "closing buttons: done")
    assert "retry after 1" in flooded and "kept for another try" in flooded and "may have arrived" in lost
    assert repeated == "message, as a possible repeat: done"
    assert re.search(r"\d:\d\d\.\d{3} +\+\d+\.\d{3} s  end +answered", cluster.ok("trace", prompt_id.upper()))
    assert "topicbus history" in cluster.refused("trace", "0123")


def test_a_parked_answer_does_not_look_like_a_success(cluster, api):
    prompt = api.hold()
    prompt_id = last_prompt_id(cluster)
    tap = listen(cluster, "--json", "--prompt", prompt_id)
    api.ask("/status")
    cluster.sim.fail("400", "sendMessage", reason="NO_GOOD")
    api.release()
    assert "topicbus parked" in api.reply_to(prompt).text

    wait_for(lambda: [line["kind"] for line in lines(tap)].count("call") == 2)
    ended, refused, parked, _ = lines(tap)
    assert (ended["items"], ended["outcome"]) == (["ended"], "answered")
    assert (refused["peer"], refused["items"], refused["outcome"]) == ("A:api", ["sendMessage"], "refused")
    assert parked["kind"] == "parked" and "NO_GOOD" in parked["refused"] and "NO_GOOD" in refused["refused"]
    assert "NO_GOOD); parked" in cluster.ok("trace", prompt_id)


def test_the_tap_says_what_became_of_each_update_and_shows_no_text(cluster):
    cluster.use_group()
    cluster.lead()
    api = cluster.follow("api")
    cluster.ok("workspace", "update", "api", "--title", "Shop")
    api.name = "Shop"
    wait_for(lambda: api.topic and not cluster.sim.pending_updates())
    tap, by_title = listen(cluster, "--json", "--kind", "update"), listen(cluster, "--workspace", "shop")
    api.say("secret one", cluster.sim.add_user("Stranger"))
    api.ask("secret two")
    cluster.user.say("secret three", cluster.chat_id)
    api.ask("/status")
    api.ask("/unarchive")
    api.ask("/use secret")
    api.say("@other_bot secret")

    wait_for(lambda: len(lines(tap)) == 7)
    by_title.wait_for_log("deliveries")
    assert [(line["outcome"], line.get("detail")) for line in lines(tap)] == [
        ("ignored", "its sender is not allowed"),
        ("queued", None),
        ("held", "no workspace is where it was written"),
        ("handled", "a command"),
        ("refused", None),
        ("refused", None),
        ("ignored", "it is for another bot"),
    ]
    _, queued, held, _, refused, _, talk = lines(tap)
    assert (queued["peer"], queued["prompts"]) == ("A:api", [last_prompt_id(cluster)])
    assert "not archived" in refused["refused"] and "secret" not in tap.log
    assert [step["step"] for step in trace(cluster, *held["prompts"])["steps"]] == ["held"]
    assert "for another bot" in cluster.ok("trace", *talk["prompts"])


def test_the_tap_shows_comings_and_goings_and_a_gap_across_a_failover(cluster, leader):
    tap = listen(cluster, "--json", "--save", str(cluster.root / "capture"))
    api = cluster.follow("api")
    api.process.kill()

    def outcomes(kind, peer=""):
        return [line.get("outcome") for line in lines(tap) if line["kind"] == kind and peer in line["peer"]]

    assert wait_for(lambda: outcomes("disconnect", "A:api")) == ["it closed the connection"]
    assert outcomes("connect") and wait_for(lambda: "stable" in outcomes("phase"))
    assert not any(line.get("items") == ["getUpdates"] for line in lines(tap))
    leader.kill()
    cluster.lead()
    wait_for(lambda: outcomes("gap"))
    assert "nothing was seen for" in cluster.ok("tap", "--read", "capture", "--kind", "prompt")
