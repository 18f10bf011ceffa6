// Which thread is open, what the user's actions do, and the loop that keeps the page current.

import { act, fetchState, upload } from "./api.js";
import { isComposing, setCommands, setContext, startComposer } from "./composer.js";
import { byId, toast } from "./dom.js";
import { renderMessages, scrollToEnd } from "./messages.js";
import { describeAction, renderSidebar } from "./sidebar.js";

const FRAME_MS = 40;
const RETRY_MS = 1000;

// Empty until there is a topic or the user acts, so that the first topic opens when it appears.
let place = {};
let shown = {};
let version = null;
let poll = new AbortController();
let onRendered;
let sending = new Promise((resolve) => (onRendered = resolve));

// One at a time, so that messages typed in quick succession keep their order, and none before
// the page knows which thread is open.
function send(request) {
  if (place.chat === undefined) refresh(shown);
  const target = place;
  scrollToEnd();
  return (sending = sending.then(() => request(target.chat === undefined ? shown : target)));
}

const actions = {
  open(chat, thread) {
    document.body.classList.remove("listing");
    setContext({});
    refresh({ chat, thread });
  },
  say: (text, reply) => send((target) => act("say", { ...target, text, reply: reply?.id })),
  upload: (file, caption, reply) => send((target) => upload(file, { ...target, caption, reply: reply?.id })),
  reply: (message) => setContext({ reply: message }),
  edit: (message) => setContext({ edit: message }),
  saveEdit: (message, text) => act("edit", { ...shown, message: message.id, text }),
  react: (message, emoji) => act("react", { ...shown, message: message.id, emoji }),
  stopDraft: () => act("stop-draft", shown),
  async tap(message, data) {
    const result = await act("tap", { ...shown, message: message.id, data });
    if (result?.answer === null) toast("The bot did not answer");
    else if (result?.answer) toast(result.answer, result.alert ? 8000 : undefined);
  },
  async createTopic(chat) {
    const name = prompt("Name of the new topic");
    const result = name && (await act("create-topic", { chat, name }));
    if (result) actions.open(chat, result.thread);
  },
};

function refresh(next = place) {
  [place, version] = [next, null];
  poll.abort();
}

function render(state) {
  const chat = state.chats.find(({ id }) => id === state.open.chat);
  const thread = chat.threads.find(({ id }) => id === state.open.thread);
  if (shown.chat !== chat.id || shown.thread !== thread.id) setContext({});
  shown = { chat: chat.id, thread: thread.id };
  if (thread.id !== null) place = shown;

  byId("title").textContent = thread.name;
  byId("subtitle").textContent = thread.action ? describeAction(thread.action) : chat.title;
  byId("subtitle").classList.toggle("active", Boolean(thread.action));
  byId("delete-topic").hidden = thread.id === null;
  setCommands(state.bot.commands);
  renderSidebar(state, actions);
  renderMessages(state.open, chat.group, thread.action === "typing", actions);
  onRendered();
}

async function follow() {
  for (;;) {
    poll = new AbortController();
    const reading = document.hidden || document.body.classList.contains("listing") ? null : 1;
    const state = await fetchState({ ...place, version, reading }, poll.signal).catch(() => null);
    if (poll.signal.aborted) continue;
    byId("offline").hidden = state !== null;
    version = state?.version ?? null;
    if (state) render(state);
    await new Promise((resolve) => setTimeout(resolve, state ? FRAME_MS : RETRY_MS));
  }
}

byId("back").onclick = () => {
  document.body.classList.add("listing");
  refresh();
};
byId("delete-topic").onclick = () => {
  if (confirm(`Delete “${byId("title").textContent}” and all its messages?`)) act("delete-topic", shown);
};
// A topic that appears must not take over a message that is half written.
byId("text").addEventListener("input", () => place.chat === undefined && isComposing() && refresh(shown));
document.onvisibilitychange = () => refresh();
startComposer(actions);
follow();
