"""A process dies on each side of every commit and outside call, and the promises still hold."""

import ast
import re
from pathlib import Path

import pytest

import topicbus_follower
import topicbus_leader
import topicbus_shared
from tests.chaos import (
    command_scenarios,
    merge_scenarios,
    race_scenarios,
    scenarios,
    schedule_scenario,
    ship_scenario,
)
from tests.chaos.rig import Rig

# A step with :N dies on its Nth pass, where the first would be the greeting's or a lesser report's.
PLAN = [
    (scenarios.prompts, "leader", "epoch.begin getMe bot.identify getUpdates updates.store updates.store:2"),
    (
        scenarios.prompts,
        "leader",
        "workspace.admit workspace.register topic.begin createForumTopic topic.end",
    ),
    (scenarios.prompts, "leader", "send.begin:4 sendMessage:4 send.end:4 reports.take deliveries.prune"),
    (
        scenarios.prompts,
        "api",
        "journal.claim journal.position journal.rejoin deliveries.admit turn.interrupt",
    ),
    (scenarios.prompts, "api", "turn.start agent.prompt turn.end reports.prune agent.end"),
    (scenarios.agent, "api", "agent.spawn session.save"),
    (scenarios.flood, "leader", "flood.wait"),
    (scenarios.approval, "leader", "answerCallbackQuery editMessageText edit.end"),
    (scenarios.approval, "api", "turn.report"),
    (scenarios.usage_limit, "leader", "pause.end"),
    (scenarios.steering, "api", "steer.begin agent.steer steer.end"),
    (scenarios.live_handoff, "leader", "reports.take:2"),
    (scenarios.live_handoff, "api", "deliveries.admit:4"),
    (scenarios.live_handoff, "web", "deliveries.admit"),
    (
        scenarios.dead_handoff,
        "leader",
        "agent.end recovery.begin recovery.rejoin recovery.admit recovery.interrupt recovery.prune "
        "recovery.end",
    ),
    (scenarios.handoff_command, "leader", "move.begin"),
    (scenarios.offline, "leader", "workspace.leave offline.tell"),
    (scenarios.parked, "leader", "parked.resolve"),
    (scenarios.promotion, "api", "leader.spawn"),
    (scenarios.frozen, "api", "leader.kill"),
    (scenarios.prompts, "leader", "reconcile.phase store.prune setMyCommands"),
    (
        scenarios.cleanup,
        "leader",
        "cleanup.review cleanup.confirm fence.issue deleteForumTopic fence.record fence.commit",
    ),
    (scenarios.lost_reply, "leader", "fence.probe"),
    (scenarios.fence_settled_by_hand, "leader", "fence.settle"),
    (scenarios.cleanup_from_chat, "leader", "cleanup.report"),
    (scenarios.slot_eviction, "leader", "rotation.begin fence.commit"),
    (scenarios.no_slot, "leader", "rotation.end"),
    (scenarios.on_exit, "leader", "workspace.goodbye reconcile.apply"),
    (scenarios.closing, "leader", "closeForumTopic reopenForumTopic reconcile.record"),
    (scenarios.renaming, "leader", "editForumTopic"),
    (scenarios.deleted_topic, "leader", "editMessageReplyMarkup topic.check"),
    (scenarios.rebind, "leader", "deliveries.prune"),
    (scenarios.session_replacement, "api", "session.renew deliveries.admit:2"),
    (scenarios.album, "leader", "pieces.finish getFile download"),
    (scenarios.album, "api", "files.fetched file.chunk file.write file.write:2 file.rename"),
    (scenarios.agent_tools, "leader", "file.chunk"),
    (scenarios.agent_tools, "leader", "agent.post agent.relay sendDocument sendPhoto sendRichMessage"),
    (
        scenarios.previews,
        "leader",
        "setMessageReaction sendMessageDraft sign.record deleteMessage sign.forget",
    ),
    (scenarios.admin_requests, "leader", "order.carry dashboard.record pinChatMessage"),
    (
        scenarios.undoing,
        "api",
        "turn.keep errand.begin undo.stage undo.write undo.replace errand.end errand.end:2",
    ),
    (ship_scenario.shipping, "api", "ship.commit ship.push ship.request"),
    (command_scenarios.checking, "api", "check.save:3"),
    (command_scenarios.running, "api", "errand.begin errand.end"),
    (merge_scenarios.merging, "idea", "merge.lock merge.index"),
    (merge_scenarios.merging_under_a_parent, "idea", "merge.branch"),
    (merge_scenarios.status_in_a_topic, "leader", "status.reply"),
    (scenarios.too_many_checkpoints, "api", "checkpoint.drop"),
    (scenarios.undoing_a_stopped_turn, "api", "checkpoint.complete"),
    (scenarios.branching, "api", "worktree.checkout worktree.rename worktree.settle branch.spawn"),
    (
        scenarios.opening,
        "leader",
        "supervisor.arrive supervisor.leave supervisor.failure open.request open.list open.assign "
        "workspace.sleep",
    ),
    (race_scenarios.racing, "leader", "race.advance:2"),
    (schedule_scenario.scheduling, "leader", "schedule.change schedule.run"),
    (scenarios.pairing, "leader", "updates.store pairing.keep"),
    (scenarios.terminal, "leader", "terminal.submit terminal.decide terminal.halt"),
    (scenarios.machines, "leader", "machine.invite machine.enrol machine.revoke follower.forsake"),
    (scenarios.no_topics, "leader", "getChat getChatMember topics.switch"),
    (scenarios.group_upgrade, "leader", "sendChatAction chat.upgrade epoch.begin:2 bot.identify:2"),
    (scenarios.prompts, "leader", "lease.claim lease.renew"),
]
CASES = [
    pytest.param(
        scenario,
        role,
        point,
        id=f"{scenario.__name__}-{role}-{point}",
        marks=[pytest.mark.postgres] * name.startswith("lease."),
    )
    for scenario, role, steps in PLAN
    for name, colon, count in (step.partition(":") for step in steps.split())
    for point in (f"{name}:before{colon}{count}", f"{name}:after{colon}{count}")
]


@pytest.mark.parametrize(("scenario", "role", "point"), CASES)
def test_dying_at(cluster, scenario, role, point):
    rig = Rig(cluster, role, point)
    if scenario(rig) is not scenarios.UNCHECKED:
        rig.finish()
    assert rig.crashed


def test_every_crash_point_in_the_source_is_planned():
    named = set()
    for package in (topicbus_shared, topicbus_leader, topicbus_follower):
        for file in Path(package.__file__).parent.rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                match node:
                    case ast.Call(
                        ast.Attribute(attr="write" | "submit" | "call" | "_call" | "_call_outside_budget"),
                        [ast.Constant(str(step)), *_],
                    ):
                        named.add(step)
                    case ast.Constant(str(step)) if re.fullmatch(r"[a-z]+ForumTopic", step):
                        named.add(step)
                    case ast.Call(ast.Name("crash_point" | "write" | "call"), [ast.Constant(str(step)), *_]):
                        named.add(step)

    assert named == {step.partition(":")[0] for _, _, steps in PLAN for step in steps.split()}
