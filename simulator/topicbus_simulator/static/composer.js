// The box at the bottom: typing, replying, editing, attaching and the menu of commands.
// Each thread has a box of its own, which is kept across reloads.

import { button, byId, dots, el, icon, sync, tool } from "./dom.js";
import { reference } from "./messages.js";

const input = byId("text");
const isTouchScreen = matchMedia("(pointer: coarse)");

// `context` is {reply: message, hint}, {edit: message} or {}. `unsent` is the text that an edit has pushed
// aside, and `forced` the id of the last ForceReply that was obeyed.
const EMPTY = { text: "", context: {}, unsent: "", forced: 0 };
const boxes = new Map();
let thread;
let commands = [];

export const isComposing = () => input.value !== "";

function boxOf(key) {
  if (!boxes.has(key)) boxes.set(key, { ...EMPTY, ...withStorage((storage) => JSON.parse(storage.getItem(key))) });
  return boxes.get(key);
}

function change(key, fields) {
  const box = Object.assign(boxOf(key), fields);
  withStorage((storage) => storage.setItem(key, JSON.stringify(box)));
  if (key === thread) show(box);
}

// Storage may be full or switched off. A box then lasts only until the next reload.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export function setContext(context) {
  const box = boxOf(thread);
  const unsent = box.context.edit ? box.unsent : box.text;
  change(thread, { context, unsent, text: context.edit?.text ?? unsent });
  if (context.reply || context.edit) input.focus();
}

export function renderComposer(open, botCommands, actions) {
  commands = botCommands;
  // Another simulator may get the same port and ids, but never the same address.
  const key = `${location.pathname}${open.chat}/${open.thread}`;
  const wasHidden = byId("composer").hidden;
  byId("composer").hidden = false;
  if (key !== thread || wasHidden) {
    thread = key;
    show(boxOf(thread));
    if (wasHidden && !isTouchScreen.matches) input.focus();
  }
  const { context, forced } = boxOf(thread);
  const target = context.reply ?? context.edit;
  if (target && !open.messages.some(({ id }) => id === target.id)) setContext({}); // It was deleted.
  if (open.forced && open.forced.id > forced && !context.edit) {
    change(thread, { forced: open.forced.id });
    setContext({ reply: open.messages.find(({ id }) => id === open.forced.id), hint: open.forced.hint });
  }
  const mode = !open.draft ? "send" : open.stoppable ? "stop" : "wait";
  sync(byId("send"), [{ key: mode, data: mode, build: () => sendButton(mode, actions) }]);
}

// As on Android, a live draft takes the place of Send.
function sendButton(mode, actions) {
  if (mode === "send") return el("button", { className: "tool send", ariaLabel: "Send" }, icon("send"));
  if (mode === "stop") return Object.assign(tool("stop", "Stop", actions.stopDraft), { className: "tool stop" });
  return el("span", { className: "tool", title: "The bot is streaming a draft" }, dots());
}

export function startComposer(actions) {
  async function submit(send) {
    const key = thread;
    const { text, context, unsent } = boxOf(key);
    change(key, { text: context.edit ? unsent : "", context: {} });
    const cleared = boxOf(key).text;
    // What could not be sent comes back, unless something new was typed meanwhile.
    if (!(await send(text, context)) && boxOf(key).text === cleared) change(key, { text, context });
  }
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    if (!input.value.trim()) return;
    submit((text, { edit, reply }) => (edit ? actions.saveEdit(edit, text) : actions.say(text, reply)));
  };
  byId("file").onchange = ({ target }) => {
    const [file] = target.files;
    if (file) submit((text, { reply }) => actions.upload(file, text.trim(), reply));
    target.value = "";
  };
  byId("attach").onclick = () => byId("file").click();
  byId("context-close").onclick = () => setContext({});
  input.oninput = () => change(thread, { text: input.value });
  input.onkeydown = (event) => {
    if (event.key === "Escape") setContext({});
    // A touch screen has no Shift+Enter, so there Enter starts a new line.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || isTouchScreen.matches) return;
    event.preventDefault();
    byId("composer").requestSubmit();
  };
}

function show({ text, context }) {
  if (input.value !== text) input.value = text;
  input.placeholder = context.hint || "Message";
  input.style.height = "auto";
  if (text && input.scrollHeight) input.style.height = `${input.scrollHeight}px`;

  const message = context.reply ?? context.edit;
  byId("context").hidden = !message;
  if (message) {
    const title = context.edit ? "Editing" : `Replying to ${message.mine ? "yourself" : message.sender}`;
    byId("context-text").replaceChildren(...reference(title, message.text || (message.file?.name ?? "")));
  }

  const typed = text.match(/^\/(\w*)$/)?.[1];
  const matches = typed === undefined ? [] : commands.filter(({ command }) => command.startsWith(typed));
  byId("commands").hidden = !matches.length;
  byId("commands").replaceChildren(...matches.map(suggestion));
}

function suggestion({ command, description }) {
  const choose = () => {
    change(thread, { text: `/${command} ` });
    input.focus();
  };
  return button("", choose, el("b", {}, `/${command}`), el("span", {}, description));
}
