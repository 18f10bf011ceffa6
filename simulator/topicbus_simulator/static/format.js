// Turns a text and its entities into elements. Offsets count UTF-16 units, as JavaScript's strings do.

import { button, el, toast } from "./dom.js";

const TAGS = { bold: "strong", italic: "em", underline: "u", strikethrough: "s", code: "code", blockquote: "blockquote" };
const BLOCKS = new Set(["pre", "blockquote", "expandable_blockquote"]);
const SAFE_PROTOCOLS = new Set(["http:", "https:", "mailto:"]);

const DIFF = /(?<added>^\+.*)|(?<removed>^-.*)|(?<comment>^@@.*)/gm;
const KEYWORDS =
  "async await break case class const continue def elif else except export finally fn for from func function if " +
  "impl import in let match not pub raise return self struct try use var while with yield None True False null true false";
const SOURCE = new RegExp(
  String.raw`(?<comment>(?<=^|\s)(?:#|//) .*)|(?<string>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|` +
    String.raw`(?<number>\b\d[\d_.]*\b)|(?<keyword>\b(?:${KEYWORDS.replaceAll(" ", "|")})\b)`,
  "gm",
);

export function link(address, ...children) {
  try {
    const url = new URL(address);
    if (SAFE_PROTOCOLS.has(url.protocol)) {
      return el("a", { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" }, ...children);
    }
  } catch {
    // Not an address, so shown as text like an unsafe one.
  }
  return el("span", { className: "inert-link", title: address }, ...children);
}

export function copy(text) {
  navigator.clipboard.writeText(text).then(() => toast("Copied"), () => toast("Could not copy"));
}

// `entities` come sorted, outermost first, and overlap only by containment.
export function format(text, entities, onCommand) {
  const queue = [...entities];
  function walk(start, end) {
    const nodes = [];
    let at = start;
    let afterBlock = false;
    const plain = (until, beforeBlock) => {
      // A block starts and ends a line by itself, so line breaks beside it would double.
      let piece = text.slice(at, until);
      if (afterBlock) piece = piece.replace(/^\n\n?/, "");
      if (beforeBlock) piece = piece.replace(/\n\n?$/, "");
      nodes.push(piece);
    };
    while (queue.length && queue[0].offset < end) {
      const entity = queue.shift();
      const from = Math.max(entity.offset, at);
      const to = Math.max(from, Math.min(entity.offset + entity.length, end));
      plain(from, BLOCKS.has(entity.type));
      nodes.push(wrap(entity, text.slice(from, to), walk(from, to), onCommand));
      [at, afterBlock] = [to, BLOCKS.has(entity.type)];
    }
    plain(end, false);
    return nodes;
  }
  return walk(0, text.length);
}

function wrap(entity, text, children, onCommand) {
  if (Object.hasOwn(TAGS, entity.type)) return el(TAGS[entity.type], {}, ...children);
  switch (entity.type) {
    case "pre":
      return codeBlock(text, entity.language);
    case "text_link":
      return link(entity.url, ...children);
    case "url":
      return link(text.includes("://") ? text : `http://${text}`, ...children);
    case "email":
      return link(`mailto:${text}`, ...children);
    case "spoiler":
      return openable(el("span", { className: "spoiler" }, ...children));
    case "expandable_blockquote":
      return openable(el("blockquote", { className: "expandable" }, el("div", {}, ...children)));
    case "bot_command":
      return el("span", { className: "mention command", onclick: () => onCommand(text) }, ...children);
    case "custom_emoji":
    case "date_time":
      return el("span", {}, ...children);
    default:
      return el("span", { className: "mention" }, ...children);
  }
}

function openable(node) {
  node.tabIndex = 0;
  node.onclick = () => node.classList.toggle("open");
  node.onkeydown = (event) => event.key === "Enter" && node.click();
  return node;
}

function codeBlock(text, language) {
  const copyButton = button("copy", () => copy(text), "Copy");
  const caption = language && el("figcaption", {}, el("span", { className: "language" }, language), copyButton);
  const code = el("code", {}, ...(language && language !== "text" ? highlight(text, language) : [text]));
  return el("figure", { className: "code-block" }, caption, el("pre", {}, code));
}

// One rough grammar for every language: enough to make code easy on the eye.
function highlight(text, language) {
  const nodes = [];
  let at = 0;
  for (const match of text.matchAll(language === "diff" ? DIFF : SOURCE)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    nodes.push(text.slice(at, match.index), el("span", { className: `token-${kind}` }, match[0]));
    at = match.index + match[0].length;
  }
  return [...nodes, text.slice(at)];
}
