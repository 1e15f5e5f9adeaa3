// Requests to the HTTP API, with the key that this tab holds.

// Two stages share an origin, and must not get each other's keys.
const SLOT = `toolcrib:${location.pathname}`;
const DRAFTS = `${SLOT}:drafts`;

export const key = {
  get: () => sessionStorage.getItem(SLOT),
  set: (value) => sessionStorage.setItem(SLOT, value),
  forget() {
    sessionStorage.removeItem(SLOT);
    sessionStorage.removeItem(DRAFTS);
  },
};

// Unsent messages, by thread. They go with the key.
const allDrafts = () => new URLSearchParams(sessionStorage.getItem(DRAFTS) ?? "");
export const drafts = {
  get: (thread) => allDrafts().get(thread) ?? "",
  set(thread, text) {
    const all = allDrafts();
    if (text) all.set(thread, text);
    else all.delete(thread);
    sessionStorage.setItem(DRAFTS, all);
  },
};

// A tag for paths: path`runs/${id}` keeps the id within its segment.
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function get(route, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  return send("GET", given.length ? `${route}?${new URLSearchParams(given)}` : route);
}

export async function getAll(route, field, query = {}) {
  const items = [];
  let cursor;
  do {
    const page = await get(route, { ...query, cursor });
    items.push(...page[field]);
    cursor = page.next_cursor;
  } while (cursor);
  return items;
}

export async function send(method, route, body) {
  const response = await request(method, route, { body });
  return JSON.parse(await response.text(), exactIntegers);
}

// Resolves to a successful response, whose body is yet to be read.
export async function request(method, route, { body, accept = "*/*", signal } = {}) {
  const headers = { Authorization: `Bearer ${key.get()}`, Accept: accept, "Content-Type": "application/json" };
  const options = { method, headers, body: body && JSON.stringify(body), cache: "no-store", signal };
  const response = await fetch(`v1/${route}`, options).catch(() => {
    throw new Error("The server could not be reached.");
  });
  if (response.ok) return response;
  const { status } = response;
  const { detail = `The server answered with ${status}.` } = await response.json().catch(() => ({}));
  if (status === 401) dispatchEvent(new CustomEvent("refused", { detail }));
  throw Object.assign(new Error(detail), { status });
}

// JavaScript would round a 64-bit id, and an approver would see another call than the one made.
function exactIntegers(_, value, context) {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  if (!rounded) return value;
  return context ? JSON.rawJSON(context.source) : `about ${value}: this browser rounds it`;
}
