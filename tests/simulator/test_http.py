"""Body encodings, tokens, size limits, the call log and the server's life."""

import copy
import json
import socket
from urllib.parse import urlencode

import pytest

from tests.simulator.client import Pending, fetch
from topicbus_simulator import Simulator, limits

JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
MULTIPART = {"Content-Type": "multipart/form-data; boundary=edge"}
BOLD = [{"type": "bold", "offset": 0, "length": 2}]


def multipart(fields, **files):
    parts = [(f'name="{name}"', str(value).encode()) for name, value in fields.items()]
    parts += [(f'name="{name}"; filename="a.txt"', data) for name, data in files.items()]
    head = "--edge\r\nContent-Disposition: form-data; {}\r\n\r\n"
    return b"".join(head.format(about).encode() + data + b"\r\n" for about, data in parts) + b"--edge--\r\n"


@pytest.mark.parametrize("encoding", ["query", "form", "json", "multipart"])
def test_every_encoding_gives_the_same_message_and_the_same_log_entry(sim, api, chat, encoding):
    fields = {"chat_id": chat, "text": "42 é😀 & +", "entities": json.dumps(BOLD)}
    url = api.url("SENDmessage")
    request = {
        "query": (f"{url}?{urlencode(fields)}",),
        "form": (url, urlencode(fields), FORM),
        "json": (url, json.dumps(fields | {"entities": BOLD}), JSON),
        "multipart": (url, multipart(fields), MULTIPART),
    }[encoding]

    sent = fetch(*request).result

    assert (sent["text"], sent["entities"]) == ("42 é😀 & +", BOLD)
    [call] = sim.calls()
    assert (call.method, call.status, call.params) == ("sendMessage", 200, fields | {"entities": BOLD})


def test_json_null_is_the_string_null(api, chat):
    assert api.refusal("sendMessage", chat_id=chat, text="x", parse_mode=None) == "unsupported parse_mode"
    assert api.refusal("sendMessage", chat_id=chat, text="x", reply_markup=None) == (
        "object expected as reply markup"
    )
    assert api.send(None, unknown="ignored")["text"] == "null"


@pytest.mark.parametrize(
    ("path", "error"),
    [
        ("/bot1:wrong/getMe", (401, "Unauthorized")),
        ("/botnocolon/getMe", (401, "Unauthorized: invalid token specified")),
        ("/bot01:zero/getMe", (401, "Unauthorized: invalid token specified")),
        (f"/bot1:{'x' * 80}/getMe", (401, "Unauthorized: invalid token specified")),
        ("/file/bot1:wrong/documents/a", (401, "Unauthorized")),
        ("/file/botTOKEN/documents/a", (404, "Not Found")),
        ("/botTOKEN/sendSmoke", (404, "Not Found: method not found")),
        ("/elsewhere", (404, "Not Found")),
    ],
)
def test_bad_tokens_and_paths(sim, path, error):
    assert fetch(sim.api_url + path.replace("TOKEN", sim.token)).error == error


@pytest.mark.parametrize(
    ("body", "headers"),
    [("{", JSON), ("[]", JSON), ("[" * 100_000, JSON), ("junk", MULTIPART)],
    ids=["cut", "array", "deep", "multipart"],
)
def test_an_unparsable_body_gets_an_empty_400(sim, api, body, headers):
    reply = fetch(api.url("getMe"), body, headers)

    assert (reply.status, reply.body) == (400, b"")
    assert sim.calls("getMe")[0].status == 400


def test_oversize_bodies_get_413(api, chat, monkeypatch):
    too_large = (413, "Request Entity Too Large")
    assert api.error("sendMessage", chat_id=chat, text="x" * limits.BODY_BYTES) == too_large

    monkeypatch.setattr(limits, "UPLOAD_BYTES", 10)
    url = api.url("sendDocument")
    assert fetch(url, multipart({"chat_id": chat}, document=b"x" * 11), MULTIPART).error == too_large
    assert fetch(url, multipart({"chat_id": chat}, document=b"x" * 10), MULTIPART).status == 200
    assert fetch(url, multipart({"chat_id": chat}, document=b""), MULTIPART).error == (
        400,
        "Bad Request: file must be non-empty",
    )


def test_logs_and_stores_forget_their_oldest_entries(sim, api, chat, monkeypatch):
    for limit in ("CALLS", "MESSAGES_PER_CHAT", "PENDING_UPDATES", "STORED_FILE_BYTES"):
        monkeypatch.setattr(limits, limit, 2)
    files = [sim.owner.send_document("a", b"x") for _ in range(3)]
    for text in "abc":
        api.send(text)

    assert [call.params["text"] for call in sim.calls()] == ["b", "c"]
    assert [message.text for message in sim.messages(chat)] == ["b", "c"]
    assert sim.pending_updates() == 2
    assert sim.file_data(files[1]) == b"x"
    assert api.refusal("getFile", file_id=files[0].attachment.file_id).startswith("wrong file_id")


def test_snapshots_do_not_change_and_cannot_be_changed(sim, api, chat):
    sent = api.send("before", entities=BOLD)
    [snapshot] = sim.messages(chat)
    api("editMessageText", chat_id=chat, message_id=sent["message_id"], text="after")

    assert (snapshot.text, snapshot.entities, snapshot.edited) == ("before", BOLD, False)
    with pytest.raises(TypeError):
        snapshot.entities[0]["type"] = "italic"
    with pytest.raises(TypeError):
        sim.calls()[0].params["entities"].clear()
    copy.deepcopy(snapshot.entities).clear()


def test_stop_ends_polls_hangs_and_pages_and_start_resumes(sim, api, chat):
    api.send("kept")
    version = fetch(sim.page_url + "state").json["version"]
    sim.fail("hang", "getMe")
    page = Pending(f"{sim.page_url}state?version={version}")
    waiting = [page, api.arrived("getUpdates", timeout=50), api.arrived("getMe")]
    half_sent = socket.create_connection(("127.0.0.1", int(sim.api_url.rpartition(":")[2])))

    with half_sent:
        half_sent.sendall(b"POST /bot")
        sim.stop()

    for request in waiting:
        with pytest.raises(ConnectionError):
            request.reply()
    sim.owner.say("while down")
    sim.start()
    assert [update["message"]["text"] for update in api.drain()] == ["while down"]
    assert sim.messages(chat)[0].text == "kept"


def test_a_port_in_use_is_an_error_in_the_callers_thread(sim):
    other = Simulator(port=int(sim.api_url.rpartition(":")[2]))

    with pytest.raises(OSError, match="in use"):
        other.start()
    assert other.token != sim.token
