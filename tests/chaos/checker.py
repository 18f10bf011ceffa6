"""Verifies the promises from the outside: it knows only what the simulator and the agents saw."""

import itertools
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

REPEAT = "\n\n(possible repeat)"
DURATION = re.compile(r"\n\n(?:\d+ min )?\d+ s\Z")  # It ends the answer of a slow turn.
PARTIAL_MOVE = re.compile(r"Moved [1-9].* keeps \d")


@dataclass(frozen=True)
class Post:
    """A message from the bot."""

    text: str
    reply_to: str | None = None  # The text of the prompt that it replies to.


@dataclass(frozen=True)
class Moment:
    """A topic's follower came "online", the user gave "consent", or the bot called "delete" on it."""

    at: float
    what: str
    unfinished: tuple[str, ...] = ()  # With consent: the prompts that had been sent and had not ended.


@dataclass
class History:
    sent: dict[str, list[str]]  # Each topic's prompts in the order sent. No text comes twice.
    started: dict[str, list[str]]  # What each workspace's agent was given, in order.
    posts: dict[str, list[Post]]  # What the bot wrote in each topic, in order.
    kills: Counter = field(default_factory=Counter)  # How often each workspace's follower was killed.
    handoffs: set[tuple[str, str]] = field(default_factory=set)
    lives: dict[str, list[Moment]] = field(default_factory=dict)
    conflicts: int = 0  # Polls that Telegram ended because another was waiting.
    callers: list[tuple[str, str]] = field(default_factory=list)  # Each call's host and method, in order.


def expected_answer(prompt):
    verb, _, rest = prompt.partition(" ")
    if verb == "long":
        return "\n\n".join(
            [f"echo: {prompt} {'.' * 3000}", *(f"more: {rest} {n} {'.' * 3000}" for n in (1, 2))]
        )
    return f"echo: {prompt}"


def endings(posts):
    """(prompt, answer) for each turn that ended in a topic, in order. An interrupted one has no answer."""
    ended, previous = [], None
    for post in posts:
        bare = Post(post.text.replace(REPEAT, ""), post.reply_to)
        if bare == previous and bare != post:
            continue  # A repeat is allowed if it is marked and follows its original.
        previous = bare
        bare = Post(DURATION.sub("", bare.text), bare.reply_to)
        if bare.text.startswith("echo: "):
            ended.append((bare.text.removeprefix("echo: ").rstrip(". "), bare.text))
        elif bare.text.startswith("more: "):
            prompt, answer = ended.pop() if ended else ("?", "")
            ended.append((prompt, f"{answer}\n\n{bare.text}"))
        elif "interrupted" in bare.text:
            ended.append((bare.reply_to or bare.text.rpartition("\n")[2], None))
    return ended


def violations(history):
    sent_to = {prompt: topic for topic, prompts in history.sent.items() for prompt in prompts}
    number = {prompt: index for prompts in history.sent.values() for index, prompt in enumerate(prompts)}
    ended = {topic: endings(posts) for topic, posts in history.posts.items()}
    starts = Counter(prompt for prompts in history.started.values() for prompt in prompts)
    ends = Counter(prompt for turns in ended.values() for prompt, _ in turns)

    found = [f"lost: {prompt}" for prompt in sent_to if not ends[prompt]]
    found += [f"started twice: {prompt}" for prompt, count in starts.items() if count > 1]
    found += [f"ended twice: {prompt}" for prompt, count in ends.items() if count > 1]
    found += [f"never sent: {prompt}" for prompt in (starts | ends) if prompt not in sent_to]
    for topic, started in history.started.items():
        known = [prompt for prompt in started if prompt in sent_to]
        found += _misplaced(topic, known, sent_to, number, history.handoffs, _partial_moves(history))
        found += _misanswered(topic, started, ended[topic], history.kills[topic])
    for topic, moments in history.lives.items():
        found += _misdeleted(topic, moments)
    found += _overlaps(history.callers)
    return found + [f"two pollers at once, {history.conflicts} times"] * bool(history.conflicts)


def _overlaps(callers):
    """A leader begins with getMe, after the last call of the one before it. A standby calls nothing else."""
    leading, greeted = None, set()
    for number, (host, method) in enumerate(callers):
        if method == "getMe":
            greeted.add(host)
            continue
        if host != leading and host not in greeted:
            yield f"two leaders at once: call {number}, {method} from {host}, after one from {leading}"
        leading, greeted = host, set()


def _misdeleted(topic, moments):
    """One consent allows one call, and only if nothing needed the topic then or has come back to it since."""
    consent = None
    for moment in sorted(moments, key=lambda each: each.at):
        if moment.what == "delete" and consent is None:
            yield f"deleted without a permit: {topic}"
        elif moment.what == "delete" and consent.unfinished:
            yield f"deleted with work unfinished: {topic}"
        consent = moment if moment.what == "consent" else None


def unfinished(workspace, sent):
    texts = {message.message_id: message.text for message in sent}
    ended = {prompt for prompt, _ in endings(_posts(workspace, texts))}
    return tuple(text for text in texts.values() if text not in ended)


def _posts(workspace, texts):
    """Leaves out previews, which are the only silent messages."""
    return [_post(message, texts) for message in workspace.remember() if not message.silent]


def _post(message, texts):
    """A message that cannot reply to its prompt quotes it in its first line."""
    if any(each["type"] == "blockquote" and each["offset"] == 0 for each in message.entities):
        prompt, _, text = message.text.partition("\n")
        return Post(text, prompt)
    return Post(message.text, texts.get(message.reply_to))


def _partial_moves(history):
    """An offline machine keeps the prompts that it was sent. A later move puts those behind newer ones."""
    return Counter(
        topic for topic, posts in history.posts.items() for post in posts if PARTIAL_MOVE.match(post.text)
    )


def _misplaced(topic, started, sent_to, number, handoffs, partial_moves):
    latest = {}
    for prompt in started:
        source = sent_to[prompt]
        if source != topic and (source, topic) not in handoffs:
            yield f"ran in {topic}: {prompt}"
        if number[prompt] < latest.get(source, -1):
            if source != topic and partial_moves[source]:
                partial_moves[source] -= 1
            else:
                yield f"started out of order: {prompt}"
        latest[source] = number[prompt]


def _misanswered(topic, started, ended, kills):
    place = {prompt: index for index, prompt in enumerate(started)}
    latest = -1
    for prompt, answer in ended:
        if answer is not None and prompt not in place:
            yield f"answered in {topic} without running there: {prompt}"
        if answer not in (None, expected_answer(prompt)):
            yield f"answer not whole: {prompt}"
        if place.get(prompt, latest) < latest:
            yield f"ended out of order: {prompt}"
        latest = place.get(prompt, latest)
    if sum(answer is None for _, answer in ended) > kills:
        yield f"more interruptions than kills in {topic}"


def observe(cluster, workspaces, sent, kills, handoffs=(), lives=None):
    """`sent` maps each workspace's name to the user's messages in its topic."""
    texts = {message.message_id: message.text for messages in sent.values() for message in messages}
    lives = defaultdict(list, {name: list(moments) for name, moments in (lives or {}).items()})
    owners = {message.thread_id: each.name for each in workspaces for message in each.remember()}
    for call in cluster.sim.calls("deleteForumTopic"):
        lives[owners.get(call.params["message_thread_id"], "unknown")].append(Moment(call.at, "delete"))
    return History(
        sent={name: [message.text for message in messages] for name, messages in sent.items()},
        started={each.name: each.started for each in workspaces},
        posts={each.name: _posts(each, texts) for each in workspaces},
        lives=lives,
        kills=Counter(kills),
        handoffs=set(handoffs),
        # A leader may give up its own long poll for one that returns at once.
        conflicts=sum(
            poll.status == 409 and after.params["timeout"] > 0
            for poll, after in itertools.pairwise(cluster.sim.calls("getUpdates"))
        ),
    )
