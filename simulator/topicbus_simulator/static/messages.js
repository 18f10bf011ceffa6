// The open thread: its messages, their buttons and the bot's draft.

import { button, byId, clock, dots, el, icon, sync, tool } from "./dom.js";
import { copy, format, link } from "./format.js";

const scroller = byId("scroller");
let shownThread;
let following = true;
let lastTop = 0;

// Only scrolling up stops the following: growing content also moves the end away.
scroller.onscroll = () => {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  following = atEnd || (following && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
};
const resizes = new ResizeObserver(() => following && scrollToEnd());
resizes.observe(byId("log"));
resizes.observe(scroller);

export function scrollToEnd() {
  following = true;
  scroller.scrollTop = scroller.scrollHeight;
}

export function reference(title, text) {
  return [el("b", {}, title), el("span", {}, text)];
}

export function renderMessages(open, isGroup, typing, actions) {
  const thread = `${open.chat}/${open.thread}`;
  const items = open.messages.map((message, index) => ({
    key: `${thread}/${message.id}`,
    data: { ...message, isGroup, first: open.messages[index - 1]?.sender !== message.sender },
    build: (data) => (data.service ? notice(data.service) : row(data, actions)),
  }));
  if (open.older) items.unshift({ key: "older", data: `${open.older} older messages are not shown`, build: notice });
  if (open.draft || typing) items.push({ key: "draft", data: open.draft ?? {}, build: (data) => draft(data, actions) });
  if (!items.length) items.push({ key: "empty", data: "No messages yet", build: notice });
  sync(byId("log"), items);

  const pinned = byId("pinned");
  pinned.hidden = !open.pinned;
  pinned.replaceChildren(...(open.pinned ? reference("Pinned", open.pinned.text) : []));
  pinned.onclick = () => reveal(open.pinned.id);

  if (following || thread !== shownThread) scrollToEnd();
  shownThread = thread;
}

function reveal(id) {
  const node = byId(`message-${id}`);
  node?.scrollIntoView({ block: "center", behavior: "smooth" });
  node?.animate({ opacity: [1, 0.4, 1] }, 900);
}

function notice(text) {
  return el("p", { className: "notice" }, text);
}

function draft({ text, entities }, actions) {
  const body = el("div", { className: "text" }, ...(text ? format(text, entities, actions.say) : []));
  return el("div", { className: text ? "draft" : "draft typing" }, el("div", { className: "bubble" }, body, dots()));
}

function row(message, actions) {
  const { reply, file } = message;
  const meta = el("span", { className: "meta" }, message.edited && "edited ", clock(message.date));
  const reactions = message.reactions.map(({ emoji, mine }) =>
    button(mine ? "reaction mine" : "reaction", () => actions.react(message, mine ? null : emoji), emoji),
  );
  const bubble = el(
    "div",
    { className: "bubble" },
    message.isGroup && message.first && !message.mine && el("div", { className: "sender" }, message.sender),
    message.origin && el("div", { className: "sender" }, `Forwarded from ${message.origin}`),
    reply && el("div", { className: "reference reply", onclick: () => reveal(reply.id) }, ...reference(reply.sender, reply.text)),
    file && attachment(file),
    el("div", { className: "text" }, ...format(message.text, message.entities, actions.say)),
    reactions.length ? el("div", { className: "reactions" }, ...reactions, meta) : meta,
  );
  const keyboard = message.keyboard.map((keys) =>
    el("div", { className: "keys" }, ...keys.map((spec) => key(spec, message, actions))),
  );
  const tools = el(
    "div",
    { className: "tools" },
    tool("reply", "Reply", () => actions.reply(message)),
    message.editable && tool("edit", "Edit", () => actions.edit(message)),
    tool("like", "Thumbs up", () => actions.react(message, "👍")),
    tool("dislike", "Thumbs down", () => actions.react(message, "👎")),
  );
  const node = el("article", { className: "message", id: `message-${message.id}`, tabIndex: -1 }, bubble, ...keyboard, tools);
  node.classList.add(message.mine ? "outgoing" : "incoming");
  node.classList.toggle("first", message.first);
  return node;
}

function key(spec, message, actions) {
  const node = spec.url ? link(spec.url, spec.text, " ↗") : button("", press, spec.text);
  node.className = `key ${spec.style ?? ""}`;
  node.disabled = !spec.url && !spec.callback_data && !spec.copy_text;
  async function press() {
    if (spec.copy_text) return copy(String(spec.copy_text.text));
    node.ariaBusy = "true";
    await actions.tap(message, spec.callback_data);
    node.ariaBusy = "false";
  }
  return node;
}

function attachment(file) {
  const href = `file/${file.id}`;
  if (file.kind === "photo") {
    return el("a", { href, target: "_blank" }, el("img", { className: "photo", src: href, alt: "Photo" }));
  }
  const label = el("span", {}, el("b", {}, file.kind === "voice" ? "Voice note" : file.name), el("small", {}, size(file.size)));
  const link = file.isPage ? { href: `/view/${file.id}`, target: "_blank", rel: "noreferrer" } : { href, download: file.name };
  return el("a", { className: "document", ...link }, icon("file"), label);
}

function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 1024 ** 2 ? `${(bytes / 1024).toFixed(1)} KB` : `${(bytes / 1024 ** 2).toFixed(1)} MB`;
}
