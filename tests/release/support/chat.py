"""Records the simulator's group, and rebuilds it in another simulator with the same ids."""

import json
import urllib.request

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def record(cluster, snapshots):
    """Lists the topics and the messages by id: a topic has the id of the message that announced it.

    A message in `snapshots` keeps the buttons that it had then, as on a phone that has not caught up.
    """
    earlier = {message.message_id: message for message in snapshots}
    entries = [
        {"id": topic.thread_id, "topic": topic.name, "closed": topic.closed}
        for topic in cluster.sim.topics(cluster.chat_id)
    ]
    for message in cluster.messages():
        entry = {"id": message.message_id, "thread": message.thread_id, "text": message.text}
        if message.from_bot:
            entry["keyboard"] = earlier.get(message.message_id, message).keyboard
            entry |= {"pinned": True} if message.pinned else {}
        elif file := message.attachment:
            entry["file"] = {"id": file.file_id, "name": file.name}
            entry["file"]["data"] = cluster.sim.file_data(message).decode()
        entries.append(entry)
    return sorted(entries, key=lambda entry: entry["id"])


def rebuild(cluster, entries):
    """Posts the entries again. Returns the new id of each file by its old one."""
    user, chat_id = cluster.user, cluster.chat_id
    file_ids, to_close, next_id = {}, [], 2  # In a group, id 1 is the General topic's.
    for entry in entries:
        for _ in range(next_id, entry["id"]):  # Deleted messages and Telegram's own notices.
            user.delete(user.say("gap", chat_id))
        next_id = entry["id"] + 1
        place = {"chat_id": chat_id, "thread_id": entry.get("thread")}
        if "topic" in entry:
            made_id = _call(cluster, "createForumTopic", name=entry["topic"])["message_thread_id"]
            to_close += [made_id] if entry["closed"] else []
        elif "keyboard" in entry:
            markup = {"inline_keyboard": entry["keyboard"]} if entry["keyboard"] else None
            params = {"text": entry["text"], "message_thread_id": entry["thread"], "reply_markup": markup}
            made_id = _call(cluster, "sendMessage", **params)["message_id"]
        elif file := entry.get("file"):
            message = user.send_document(file["name"], file["data"].encode(), entry["text"], **place)
            made_id, file_ids[file["id"]] = message.message_id, message.attachment.file_id
        else:
            made_id = user.say(entry["text"], **place).message_id
        assert made_id == entry["id"], "The simulator numbers its messages in another way now."
    for thread_id in to_close:
        _call(cluster, "closeForumTopic", message_thread_id=thread_id)
    cluster.sim.clear_calls()
    return file_ids


def _call(cluster, method, **params):
    body = {"chat_id": cluster.chat_id} | {key: value for key, value in params.items() if value is not None}
    request = urllib.request.Request(
        f"{cluster.sim.api_url}/bot{cluster.sim.token}/{method}",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    with _OPENER.open(request, timeout=30) as reply:
        return json.load(reply)["result"]
