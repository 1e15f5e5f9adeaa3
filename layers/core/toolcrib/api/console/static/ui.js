// The parts that pages are made of. Strings only ever become text nodes.

import { path } from "./api.js";

// h("a.quiet", { href }, "text", child, [more]). Children that are false or null are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    // As a property, a handler that happens to return false would cancel its event, such as a key.
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element[name] = value;
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(1)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function when(seconds) {
  const date = new Date(seconds * 1000);
  const format = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  return h("time", { title: date.toISOString() }, date.toLocaleString([], format));
}

export const tokensIn = (usage) =>
  usage.input_tokens + usage.cache_creation_input_tokens + usage.cache_read_input_tokens;

// Characters that are invisible or reorder text are spelled out, so that what is read is what runs.
const HIDDEN = /[\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\x7f-\xa0]/gu;
const spelled = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
export const jsonText = (value, indent) =>
  JSON.stringify(value, null, indent).replace(HIDDEN, (c) => c.split("").map(spelled).join(""));
export const json = (value) => h("pre", jsonText(value, 2));

const TONES = { completed: "good", waiting: "warn", failed: "bad", running: "info", queued: "info" };
export const badge = (text, tone = TONES[text] ?? "plain") => h(`span.badge.${tone}`, text);
export const link = (href, ...children) => h("a", { href }, children);
export const toolLink = (name) => h("a.mono", { href: path`#/tools/${name}` }, name);
export const runLink = (id, text) => link(path`#/runs/${id}`, text);
export const empty = (title, ...hint) => h(".empty", h("strong", title), h("p", hint));
export const problem = (message) => h("p.problem", { role: "alert" }, message);
export const heading = (title, note, ...aside) =>
  h("header.heading", h("", h("h1", title), note && h("p.muted", note)), aside);
export const section = (title, note, ...body) =>
  h("section", h("h2", title), note && h("p.muted", note), body);
export const part = (title, content) => content && h("", h("h3", title), content);
export const field = (title, control) => h("label", h("span.muted", title), control);
// `choices` maps each value to its text.
export const select = (choices, properties, chosen) =>
  h("select", { ...properties }, Object.entries(choices).map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text)));
export const facts = (pairs) =>
  h("dl.facts", Object.entries(pairs).map(([name, value]) => h("", h("dt", name), h("dd", value))));

// `columns` maps "Title" or "Title.class" to a function from an item to its cell.
export function table(items, columns) {
  const cells = (tag, content) =>
    Object.entries(columns).map(([column, cell]) => {
      const [title, ...classes] = column.split(".");
      const element = h([tag, ...classes].join("."), content(title, cell));
      element.dataset.title = title; // A narrow screen shows it in place of the table's head.
      return element;
    });
  const rows = items.map((item) => h("tr", cells("td", (_, cell) => cell(item))));
  return h(".card", h("table", h("thead", h("tr", cells("th", (title) => title))), h("tbody", rows)));
}

// Fill `element` with what `make` resolves to, or with its error. The latest load wins.
export async function load(element, make) {
  const turn = (element.turn = Symbol());
  element.ariaBusy = "true";
  const retry = () => h("button", { onclick: () => load(element, make) }, "Try again");
  const content = await make().catch((error) => problem([error.message, retry()]));
  if (element.turn === turn) fill(element, content).ariaBusy = null;
}

// A button that ignores clicks while its action is under way, and shows why it failed.
export function action(selector, label, act) {
  let failure;
  const button = h(selector, { type: "button", onclick }, label);
  async function onclick(event) {
    // The second half of a double click may land on the next call's Approve button.
    if (button.ariaDisabled || event.detail > 1) return;
    failure?.remove();
    button.ariaDisabled = "true";
    await act().catch((error) => button.parentElement?.append((failure = problem(error.message))));
    button.ariaDisabled = null;
  }
  return button;
}

// One page at a time. `read(cursor)` resolves to [content, the next cursor]. The cursors that lead
// to the page are kept in the address under `name`. None has a space.
export function pager(element, name, read) {
  const cursors = addressQuery().get(name)?.split(" ") ?? [];
  return load(element, async () => {
    const [content, next] = await read(cursors.at(-1));
    const turn = (label, to, disabled) => {
      const onclick = async () => {
        remember({ [name]: to.join(" ") });
        await pager(element, name, read);
        element.tabIndex = -1;
        element.focus();
      };
      return h("button", { disabled, onclick }, label);
    };
    const first = !cursors.length;
    const controls = h(".pager", h("span.muted", `Page ${cursors.length + 1}`),
      turn("Previous", cursors.slice(0, -1), first), turn("Next", [...cursors, next], !next));
    return [content, (next || !first) && controls];
  });
}

// A form whose values are kept in the address. `fields` maps a name to its label and either an
// input's type or a list's choices. `show(values)` is called now, and whenever the form is sent.
export async function filters(fields, query, show) {
  const control = (name, kind) => typeof kind === "string"
    ? h("input", { name, type: kind, value: query[name] ?? "" })
    : select(kind, { name }, query[name]);
  const labels = Object.entries(fields).map(([name, [label, kind]]) => field(label, control(name, kind)));
  const form = h("form.filters", { onsubmit }, labels, h("button", "Show"));
  const values = () => Object.fromEntries(new FormData(form));
  function onsubmit(event) {
    event.preventDefault();
    remember({ ...values(), page: null });
    show(values());
  }
  await show(values());
  return form;
}

const addressQuery = () => new URLSearchParams(location.hash.replace(/^[^?]*/, ""));

// Keep a page's state in the address, for links and for the Back button. Empty values leave it.
export function remember(changes) {
  const query = addressQuery();
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  const place = location.hash.split("?")[0] || "#/";
  history.replaceState(null, "", query.size ? `${place}?${query}` : place);
}
