"""Counts what a run really exercised, and saves its evidence for a diagnosis."""

import shutil
import time

from tests.chaos import checker, checks
from tests.chaos.harness import JOINED, MOVES


def count_prompts(chaos):
    phones = [user.phone for user in chaos.users.values()]
    scenes = sum(act.what in ("prompt", "steer") for phone in phones for act in phone.acts)
    return sum(map(len, chaos.sent.values())) + scenes


def figures(chaos, history):
    """For each heading, its counts."""
    stories, sim = chaos.stories(), chaos.cluster.sim
    logs = "".join(chaos.cluster.logs().values())
    answers = [answer for posts in history.posts.values() for _, answer in checker.endings(posts)]
    kills = {name: count for name, count in chaos.kills.items() if name != "churn"}
    leaders = {name: kills.pop(name, 0) for name in ("leader", "standby")}
    return {
        "in all": {"prompts": count_prompts(chaos), "kills": sum(kills.values()) + sum(leaders.values())},
        "kills": {**leaders, "follower": sum(kills.values()), "aimed at an act": chaos.done["aimed kills"]},
        "other faults": {name: chaos.done[name] for name in ("freezes", "API faults")},
        "recovery": {
            "epochs": logs.count("Leading: pid"),
            "promoted leaders": logs.count(", promoted"),
            "frozen leaders ended": logs.count("is frozen"),
            "journals recovered by a leader": logs.count("Recovered "),
        },
        "plain prompts": {
            "sent": sum(map(len, history.sent.values())),
            "answered": sum(answer is not None for answer in answers),
            "interrupted": answers.count(None),
        },
        "moves": {
            "asked": chaos.done["moves"],
            "prompts moved": sum(len({*history.sent.get(a, ())} & {*history.started[b]}) for a, b in MOVES),
        },
        **checks.tally(stories.values()),
        "over TCP": {
            "prompts": sum(
                len(stories[name].prompts if name in stories else history.started[name]) for name in JOINED
            ),
            "kills": sum(chaos.kills[name] for name in JOINED),
        },
        "cleanup": {
            "departures": chaos.kills["churn"],
            "calls to delete a topic": chaos.cluster.count_deletions(),
        },
        "Telegram": {
            "calls": len(sim.calls()),
            "held back by flood limits": sim.throttled_calls(),
            "marked as possible repeats": sum(
                checker.REPEAT in call.params["text"]
                for call in sim.calls("sendMessage")
                if call.status == 200
            ),
        },
    }


def save_evidence(chaos):
    """Writes what only the simulator's memory holds beside the logs."""
    save_calls_and_posts(chaos)
    root = chaos.cluster.root
    for name, story in chaos.stories().items():
        timed = sorted([*story.acts, *story.heard], key=lambda event: event.at)
        (root / f"{name}.story.txt").write_text(
            "".join(
                f"{event!r}\n"
                for event in (*timed, *story.shown, *story.git_steps, *story.occurrences, story.listed)
            )
        )


def save_calls_and_posts(chaos):
    root, sim = chaos.cluster.root, chaos.cluster.sim
    (root / "calls.txt").write_text("".join(f"{call!r:.600}\n" for call in sim.calls()))
    for name, posts in chaos.history().posts.items():
        (root / f"{name}.posts.txt").write_text(
            "".join(f"{post.reply_to!r}: {post.text!r:.200}\n" for post in posts)
        )


def conclude(cluster, figures, faults, began):
    """Prints the result. Returns whether every promise held. If not, the run's directory stays."""
    for heading, counts in figures.items():
        print(f"{heading}: " + ", ".join(f"{what} {count:,}" for what, count in counts.items()))
    print(f"{len(faults)} violations in {time.monotonic() - began:.0f} s", *faults[:50], sep="\n")
    if faults:
        print(f"The logs, the stores and the evidence stay in {cluster.root}")
    else:
        shutil.rmtree(cluster.root)
    return not faults
