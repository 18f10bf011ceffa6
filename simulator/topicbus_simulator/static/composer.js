// The box at the bottom: typing, replying, editing, attaching and the menu of commands.

import { button, byId, el } from "./dom.js";
import { reference } from "./messages.js";

const input = byId("text");
let context = {};
let commands = [];

export const isComposing = () => input.value !== "";

export function setCommands(list) {
  commands = list;
}

// `next` is {reply: message}, {edit: message} or {}.
export function setContext(next) {
  if (context.edit || next.edit) setText(next.edit?.text ?? "");
  context = next;
  const message = next.reply ?? next.edit;
  byId("context").hidden = !message;
  if (!message) return;
  const title = next.edit ? "Editing" : `Replying to ${message.mine ? "yourself" : message.sender}`;
  byId("context-text").replaceChildren(...reference(title, message.text || (message.file?.name ?? "")));
  input.focus();
}

export function startComposer(actions) {
  async function submit(send) {
    const [text, sent] = [input.value, context];
    setContext({});
    setText("");
    // What could not be sent comes back, unless something new was typed meanwhile.
    if (!(await send(text, sent)) && !isComposing()) {
      setContext(sent);
      setText(text);
    }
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
  input.oninput = refresh;
  input.onkeydown = (event) => {
    if (event.key === "Escape") setContext({});
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId("composer").requestSubmit();
  };
}

function setText(text) {
  input.value = text;
  refresh();
}

function refresh() {
  input.style.height = "auto";
  if (input.value) input.style.height = `${input.scrollHeight}px`;
  const typed = input.value.match(/^\/(\w*)$/)?.[1];
  const matches = typed === undefined ? [] : commands.filter(({ command }) => command.startsWith(typed));
  byId("commands").hidden = !matches.length;
  byId("commands").replaceChildren(...matches.map(suggestion));
}

function suggestion({ command, description }) {
  const choose = () => {
    setText(`/${command} `);
    input.focus();
  };
  return button("", choose, el("b", {}, `/${command}`), el("span", {}, description));
}
