// Keeps the open thread in the address, so that a reload stays there and the browser's Back button works.

const fields = () => new URLSearchParams(location.hash.slice(1));

function number(name) {
  const value = fields().get(name) ?? "";
  return /^-?\d+$/.test(value) ? Number(value) : null;
}

// Returns {chat, thread}, or {} if the address names no chat. A thread of null is General.
export function readPlace() {
  return number("chat") === null ? {} : { chat: number("chat"), thread: number("thread") };
}

// Whether a narrow screen shows the list of topics, and not the open thread.
export const isListing = () => fields().has("list");

// With `remember`, the browser's Back button returns to the place before.
export function writePlace({ chat, thread }, { listing, remember = false }) {
  const hash = `#chat=${chat}${thread === null ? "" : `&thread=${thread}`}${listing ? "&list" : ""}`;
  if (hash === location.hash) return;
  if (remember) history.pushState(null, "", hash);
  else history.replaceState(null, "", hash);
}
