// Which thread is open, what the user's actions do, and the loop that keeps the page current.

import { act, fetchState, upload } from "./api.js";
import { isComposing, renderComposer, setContext, startComposer } from "./composer.js";
import { byId, toast } from "./dom.js";
import { renderMessages, scrollToEnd } from "./messages.js";
import { isListing, readPlace, writePlace } from "./place.js";
import { describeAction, renderSidebar } from "./sidebar.js";

const FRAME_MS = 40;
const RETRY_MS = 1000;

// Empty until there is a topic or the user acts, so that the first topic opens when it appears.
let place = readPlace();
let shown = {};
let version = null;
let poll = new AbortController();
let sending = Promise.resolve();

// One at a time, so that messages typed in quick succession keep their order.
function send(request) {
  if (place.chat === undefined) refresh(shown);
  const target = shown;
  scrollToEnd();
  return (sending = sending.then(() => request(target)));
}

const actions = {
  open(chat, thread) {
    writePlace({ chat, thread }, { listing: false, remember: true });
    navigate();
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

function navigate() {
  document.body.classList.toggle("listing", isListing());
  const next = readPlace();
  // Until the new thread shows, the composer still holds the old one's text.
  byId("composer").hidden = next.chat === undefined || !isSame(next, shown);
  refresh(next);
}

const isSame = (one, other) => one.chat === other.chat && one.thread === other.thread;

function render(state) {
  const chat = state.chats.find(({ id }) => id === state.open.chat);
  const thread = chat.threads.find(({ id }) => id === state.open.thread);
  shown = { chat: chat.id, thread: thread.id };
  const isGone = place.chat !== undefined && !isSame(place, shown);
  if (thread.id !== null || place.chat !== undefined) {
    place = shown;
    writePlace(place, { listing: isGone || isListing() });
    document.body.classList.toggle("listing", isListing());
  }

  byId("title").textContent = thread.name;
  byId("subtitle").textContent = thread.action ? describeAction(thread.action) : chat.title;
  byId("subtitle").classList.toggle("active", Boolean(thread.action));
  byId("delete-topic").hidden = thread.id === null;
  const unread = state.chats.flatMap(({ threads }) => threads).reduce((sum, other) => sum + other.unread, 0);
  byId("elsewhere").textContent = unread;
  byId("elsewhere").hidden = !unread;
  renderComposer(state.open, state.bot.commands, actions);
  if (isGone) {
    toast("That topic was deleted");
    byId("text").blur(); // What the user goes on typing was not meant for General.
  }
  renderSidebar(state, actions);
  renderMessages(state.open, chat.group, thread.action === "typing", actions);
}

async function follow() {
  for (;;) {
    poll = new AbortController();
    const reading = document.hidden || !byId("log").offsetParent ? null : 1;
    const state = await fetchState({ ...place, version, reading }, poll.signal).catch(() => null);
    if (poll.signal.aborted) continue;
    byId("offline").hidden = state !== null;
    version = state?.version ?? null;
    if (state) render(state);
    await new Promise((resolve) => setTimeout(resolve, state ? FRAME_MS : RETRY_MS));
  }
}

byId("back").onclick = () => {
  writePlace(shown, { listing: true, remember: true });
  navigate();
};
byId("delete-topic").onclick = () => {
  if (confirm(`Delete “${byId("title").textContent}” and all its messages?`)) act("delete-topic", shown);
};
// A topic that appears must not take over a message that is half written.
byId("text").addEventListener("input", () => place.chat === undefined && isComposing() && refresh(shown));
document.onvisibilitychange = () => refresh();
window.onpopstate = navigate;
startComposer(actions);
navigate();
follow();
