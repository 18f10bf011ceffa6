"""The `voice` extra, with a real model and synthesised speech. `make test-voice` runs this."""

import contextlib
import json
import re
import signal
import socket
from pathlib import Path

import psutil
import pytest

from tests.support.cluster import is_running, need_no_network
from tests.voice.hub import Hub
from tests.voice.sounds import STORY, noise, note, repeated, silence, speech
from topicbus.testing import wait_for
from topicbus_follower.voice import audio
from topicbus_follower.voice.job import VoiceError

pytestmark = pytest.mark.installed

MODEL = Path(__file__).parents[2] / ".voice/model"
ORDER = "please open the file and tell me what you think"


@pytest.fixture(autouse=True)
def offline():
    need_no_network()


@pytest.fixture
def hub():
    with Hub(MODEL) as hub:
        yield hub
        hub.may_finish.set()
        hub.shutdown()


@pytest.fixture
def dead_address():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{deaf.getsockname()[1]}"


def send(workspace, data):
    return workspace.cluster.user.send_voice(data, thread_id=workspace.topic.thread_id)


def words(text):
    return " ".join(re.findall(r"\w+", text.lower()))


def whisper_of(workspace):
    return wait_for(psutil.Process(workspace.process.pid).children)[0]


def voice_finding(cluster, **env):
    checks = json.loads(cluster.run("doctor", "--json", **env).stdout)["checks"]
    return next(check for check in checks if check["check"] == "voice")


def test_the_first_note_downloads_the_model_and_no_process_keeps_it(cluster, leader, hub):
    cluster.env["HF_ENDPOINT"] = f"http://{hub.address}"
    api, order = cluster.follow("api"), note(silence(1), speech(ORDER), silence(5))
    assert "No speech was heard" in api.reply_to(send(api, note(silence(3)))).text
    assert "first voice note downloads" in voice_finding(cluster)["text"] and not hub.requests

    hub.may_finish.clear()
    stopped = send(api, order)
    api.hears("Downloading the speech model small (about 485 MB)")
    wait_for(hub.is_half_sent.is_set)
    whisper = whisper_of(api)
    api.say("/stop")
    assert "Stopped" in api.reply_to(stopped).text and not is_running(whisper.pid)

    hub.may_finish.set()
    assert words(api.reply_to(send(api, order)).text) == f"echo {ORDER}" and api.saying("🎙")
    assert not list(cluster.root.rglob("*.incomplete"))

    hub.requests.clear()
    german = note(speech("Guten Morgen. Das Wetter ist heute sehr schön.", "de"))
    assert "guten morgen" in words(api.reply_to(send(api, german)).text)
    assert not hub.requests and len(api.started) == 2
    follower = psutil.Process(api.process.pid)
    assert not follower.children() and not any("numpy" in each.path for each in follower.memory_maps())


def test_a_failed_download_says_why_and_the_proxy_setting_holds(cluster, leader, hub, dead_address):
    cluster.env |= {"HF_ENDPOINT": f"http://{dead_address}", "NO_PROXY": "*"}
    order = note(speech(ORDER))
    api = cluster.workspace("api").start(TOPICBUS_PROXY=f"http://me:hunter2@{dead_address}")
    failure = api.reply_to(send(api, order))
    assert "could not be downloaded" in failure.text and "refused" in failure.text
    assert "hunter2" not in failure.text + "".join(cluster.logs().values())

    api.process.stop()
    api.start(TOPICBUS_PROXY=f"socks5://{hub.address}")
    cluster.user.tap(failure, "Retry")
    assert words(api.hears("echo: ").text).endswith(f"echo {ORDER}")


def test_workspaces_take_turns_and_whisper_ends_with_its_follower(cluster, leader, hub):
    hub.may_finish.clear()
    api = cluster.workspace("api").start(HF_ENDPOINT=f"http://{hub.address}")
    web = cluster.workspace("web").start(TOPICBUS_VOICE_MODEL=str(MODEL), TOPICBUS_VOICE_LANGUAGE="en-GB")
    send(api, order := note(speech(ORDER)))
    wait_for(hub.is_half_sent.is_set)
    whisper = whisper_of(api)

    waiting = send(web, order)
    web.hears("Waiting for another workspace's voice note")
    assert not psutil.Process(web.process.pid).children()
    leader.stop()  # Or its recovery would end the process.
    psutil.Process(api.process.pid).send_signal(signal.SIGKILL)
    wait_for(lambda: not is_running(whisper.pid))

    cluster.lead()
    assert words(web.reply_to(waiting).text) == f"echo {ORDER}"


def test_a_long_note_is_heard_to_its_end(cluster, leader):
    api = cluster.workspace("api").start(TOPICBUS_VOICE_MODEL=str(MODEL))

    heard = words(api.reply_to(send(api, note(speech(f"{ORDER}. {STORY} Thank you very much.")))).text)

    assert heard.startswith(f"echo {ORDER}") and heard.endswith("thank you very much")
    assert len(heard.split()) == pytest.approx(len(f"{ORDER} {STORY}".split()), rel=0.2)
    assert api.saying("of speech. /stop cancels it")


def test_transcribe_command_wins(cluster, leader):
    api = cluster.workspace("api").start(TOPICBUS_TRANSCRIBE_COMMAND="cat")

    assert api.reply_to(send(api, b"by command")).text == "echo: by command"


def test_doctor_loads_the_model_and_names_what_is_wrong_with_one(cluster, leader):
    (broken := cluster.home.config_file.parent / "broken").mkdir(parents=True)
    for path in MODEL.iterdir():
        (broken / path.name).write_bytes(path.read_bytes()[:3000])

    assert voice_finding(cluster, TOPICBUS_VOICE_MODEL=str(MODEL))["text"].endswith("loads")
    for model, cause in [("smal", "no speech model named smal"), ("broken", "cannot be loaded")]:
        finding = voice_finding(cluster, TOPICBUS_VOICE_MODEL=model)
        assert not finding["ok"] and cause in finding["text"] and "voice_model" in finding["fix"]


def with_a_hole(data):
    return data[: len(data) // 2] + bytes(200) + data[len(data) // 2 + 200 :]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: note(noise(5)), "No speech"),
        (lambda: note(silence(0.02)), "No speech"),
        (lambda: b"", "damaged"),
        (lambda: b"not sound at all", "damaged"),
        (lambda: note(speech(ORDER))[:100], "damaged"),
        (lambda: with_a_hole(note(speech(ORDER), speech(ORDER))), "damaged"),
        (lambda: b"ffconcat version 1.0\nfile other.ogg\n", "damaged"),
        (lambda: repeated(note(silence(10)), 121), "longer than 20 minutes"),
    ],
    ids=["noise", "a tap", "empty", "text", "cut short", "a hole", "a playlist", "too long"],
)
def test_a_note_that_cannot_be_trusted_is_refused(tmp_path, make, cause):
    (tmp_path / "other.ogg").write_bytes(note(speech(ORDER)))
    (path := tmp_path / "voice.ogg").write_bytes(make())

    with contextlib.chdir(tmp_path), pytest.raises(VoiceError, match=cause):
        audio.read_speech(str(path))


@pytest.mark.parametrize(("container", "codec"), [("ogg", "libopus"), ("mp3", "mp3"), ("ipod", "aac")])
def test_each_of_telegrams_formats_is_read_without_its_pauses(tmp_path, container, codec):
    data = note(silence(10), speech(ORDER), silence(10), container=container, codec=codec)
    (path := tmp_path / "voice.ogg").write_bytes(data)

    [piece] = audio.read_speech(str(path))

    assert 2 < len(piece) / audio.SAMPLE_RATE < 6
