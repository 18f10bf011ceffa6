"""A voice note's time and memory: `.voice/bin/python -m bench.voice [MODEL [SECONDS...]]`.

It needs the extra, so it runs apart from the other parts, in the environment that `make test-voice` makes.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import numpy
import psutil

from bench.report import row
from bench.rig import rss_mib
from tests.voice import sounds
from topicbus.testing import Cluster


def voice(model: str, lengths_s: list[int]) -> None:
    story = sounds.speech(sounds.STORY)
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Cluster(Path(root))) as cluster:
        cluster.env |= {"TOPICBUS_VOICE_MODEL": model}
        cluster.lead()
        workspace = cluster.follow("api", "--exec", "echo done", "--no-promote")
        follower = psutil.Process(workspace.process.pid)
        before_mib = rss_mib(follower.pid)
        for number, length_s in enumerate(lengths_s):
            note = sounds.note(numpy.resize(story, length_s * sounds.RATE))
            began, cpu_before_s, peak_mib = time.monotonic(), _children_cpu_s(follower), 0.0
            sent = cluster.user.send_voice(note, thread_id=workspace.topic.thread_id)
            while not any(message.reply_to == sent.message_id for message in workspace.saying("")):
                with contextlib.suppress(psutil.Error):
                    peak_mib = max([peak_mib, *(rss_mib(child.pid) for child in follower.children())])
                time.sleep(0.05)
            assert len(workspace.saying("🎙")) > number, workspace.messages[-1].text
            row(
                f"{length_s} s of speech",
                f"{time.monotonic() - began:.1f} s, {peak_mib:.0f} MiB",
                f"{_children_cpu_s(follower) - cpu_before_s:.1f} s of CPU",
            )
        row("The follower's growth", f"{rss_mib(follower.pid) - before_mib:.1f} MiB")


def _children_cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.children_user + times.children_system


if __name__ == "__main__":
    voice(sys.argv[1] if sys.argv[1:] else "small", [int(text) for text in sys.argv[2:]] or [10, 60])
