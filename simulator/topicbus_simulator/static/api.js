// Requests to the simulator. Addresses are relative, so they carry the page's secret.

import { toast } from "./dom.js";

const encode = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value != null));

export async function fetchState(fields, signal) {
  const response = await fetch(`state?${encode(fields)}`, { signal });
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

// Resolves to null after a failure, which the user has then been shown.
async function post(address, body) {
  try {
    const response = await fetch(address, { method: "POST", body });
    const result = await response.json().catch(() => ({ error: response.statusText }));
    if (response.ok) return result;
    toast(`Not done: ${result.error ?? result.description}`);
  } catch {
    toast("The simulator is not answering");
  }
  return null;
}

export const act = (action, fields) => post(action, encode(fields));

export const upload = (file, fields) => post(`upload?${encode({ ...fields, name: file.name })}`, file);
