// The list of chats and their topics.

import { button, byId, clock, el, sync, tool } from "./dom.js";

export const describeAction = (action) => (action === "typing" ? "typing…" : `${action.replaceAll("_", " ")}…`);

export function renderSidebar(state, actions) {
  const items = state.chats.flatMap((chat) => [
    { key: chat.id, data: { id: chat.id, title: chat.title, forum: chat.forum }, build: (data) => heading(data, actions) },
    ...chat.threads.map((thread) => ({
      key: `${chat.id}/${thread.id}`,
      data: { ...thread, chat: chat.id, current: chat.id === state.open.chat && thread.id === state.open.thread },
      build: (data) => row(data, actions),
    })),
  ]);
  sync(byId("chats"), items);
}

function heading(chat, actions) {
  const add = chat.forum && tool("plus", "New topic", () => actions.createTopic(chat.id));
  return el("div", { className: "chat-title" }, el("span", {}, chat.title), add);
}

function row(thread, actions) {
  const initial = thread.id === null ? "#" : (thread.name.match(/[\p{L}\p{N}]/u)?.[0] ?? "#").toUpperCase();
  const avatar = el("span", { className: "avatar" }, initial);
  if (thread.color) avatar.style.setProperty("--tint", `#${thread.color.toString(16).padStart(6, "0")}`);

  const preview = el("span", { className: "preview", id: `preview-${thread.chat}-${thread.id}` });
  preview.classList.toggle("active", Boolean(thread.action));
  if (thread.action) preview.append(describeAction(thread.action));
  else preview.append(thread.last?.mine ? "You: " : "", thread.last?.text ?? "No messages yet");

  const node = button(
    "topic",
    () => actions.open(thread.chat, thread.id),
    avatar,
    el("span", { className: "name" }, thread.name, thread.closed && el("small", {}, " closed")),
    el("time", {}, thread.last && clock(thread.last.date)),
    preview,
    thread.unread && el("span", { className: "unread" }, String(thread.unread)),
  );
  node.ariaLabel = thread.name;
  node.ariaCurrent = String(thread.current);
  node.setAttribute("aria-describedby", preview.id);
  return node;
}
