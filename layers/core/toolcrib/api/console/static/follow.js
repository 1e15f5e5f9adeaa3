// Following a run as it goes, with a card for the calls that it waits on.

import { get, path, send } from "./api.js";
import { markdown } from "./markdown.js";
import { approvalCard, resultCard, signInCard } from "./pending.js";
import { stream } from "./stream.js";
import { fill, h, problem } from "./ui.js";

const AT_WORK_MS = 400;
// Someone may answer elsewhere.
export const WAITING_MS = 3000;

// After these, the text so far was taken back or has become a step.
const ENDS_DRAFT = ["text_discard", "model_call", "search", "call"];

export const hasEnded = (run) => !["queued", "running", "waiting"].includes(run.status);
const nameOf = (call) => `${call.kind} ${call.call_id} ${call.url}`;

// Calls `show(run, events, complete)` now and after each change, until the events are complete or
// the page is left. `around` wraps each change to the page. Resolves to `cards`, the element that
// holds the pending calls, to `draft`, which holds the text that Claude is writing, and to functions
// that read the run again and cancel it.
export async function follow(id, signal, show, around = (change) => change()) {
  const [events, carded] = [[], new Set()];
  const [pending, trouble, draft] = [h(".stack"), h(""), h(".draft")];
  let cursor, run, wake, shown, listening, isStale;
  let reading = Promise.resolve();

  async function post(route, body) {
    await send("POST", path`runs/${id}/${route}`, body);
    await refresh().catch(() => {}); // The answer stands, and polling reports the trouble.
    wake?.();
  }
  const answer = (route, body) => post(route, { ...body, wait_seconds: 0 });

  function drawCards() {
    const names = new Set(run.pending.map(nameOf));
    const waits = (call) => names.has(nameOf(call));
    // Cards go together, or one would slide into the place of another.
    if (![...pending.children].some((card) => card.calls.some(waits))) {
      const hadFocus = pending.contains(document.activeElement);
      fill(pending);
      const next = document.querySelector("[autofocus]") ?? document.querySelector("main");
      if (hadFocus) next.focus({ preventScroll: true });
    }
    const fresh = run.pending.filter((call) => !carded.has(nameOf(call)));
    const approvals = fresh.filter((call) => call.kind === "approval");
    if (approvals.length) pending.append(approvalCard(approvals, run.explanation, answer));
    for (const call of fresh) {
      carded.add(nameOf(call));
      if (call.kind === "tool_result") pending.append(resultCard(call, answer));
    }
    const signIns = fresh.filter((call) => call.kind === "sign_in");
    for (const url of new Set(signIns.map((call) => call.url))) {
      pending.append(signInCard(signIns.filter((call) => call.url === url), run, refresh));
    }
    for (const card of pending.children) card.update(waits);
  }

  async function read() {
    if (cursor === null) return;
    // The run is read first, so that the rows above a card are all there when it appears.
    run = await get(path`runs/${id}`);
    const page = await get(path`runs/${id}/events`, { cursor });
    if (!page.next_cursor && !hasEnded(run)) run = await get(path`runs/${id}`);
    events.push(...page.events);
    cursor = page.next_cursor;
    const state = `${run.status} ${run.pending.length} ${events.length} ${!cursor}`;
    if (state === shown) return;
    shown = state;
    around(() => {
      if (run.status !== "running") stopListening();
      show(run, events, !cursor);
      drawCards();
    });
  }
  // One read at a time, or two would add the same events.
  const refresh = () => (reading = reading.then(read, read));

  // The stream brings Claude's text. Its other events only say that the run should be read again.
  async function listen() {
    const own = (listening = new AbortController());
    let text = "";
    await stream(id, cursor, AbortSignal.any([signal, own.signal]), (batch) => {
      own.isLive = true;
      const before = text;
      for (const event of batch) {
        if (event.type === "text_delta") text += event.text;
        else isStale = true;
        if (ENDS_DRAFT.includes(event.type)) text = "";
      }
      if (text !== before) around(() => fill(draft, text && markdown(text)));
      if (isStale) wake?.();
    });
    if (listening === own) listening = null;
  }
  function stopListening() {
    listening?.abort();
    listening = null;
    fill(draft);
  }

  async function poll() {
    while (cursor) {
      // A browser has six connections to a server, so no hidden tab or queued run may hold one.
      if (document.hidden) stopListening();
      else if (run.status === "running" && !listening) listen();
      const idle = run.status === "waiting" || listening?.isLive || trouble.firstChild || document.hidden;
      if (!isStale) await new Promise((resolve) => setTimeout((wake = resolve), idle ? WAITING_MS : AT_WORK_MS));
      if (signal.aborted) return;
      isStale = false;
      try {
        await refresh();
        fill(trouble);
      } catch (error) {
        const gone = error.status === 404;
        fill(trouble, problem(gone ? error.message : `${error.message} Trying again.`));
        if (gone) break;
      }
    }
    stopListening();
  }

  await refresh();
  poll();
  document.addEventListener("visibilitychange", () => wake?.(), { signal });
  return { cards: h(".stack.controls", pending, trouble), draft, refresh, cancel: () => post("cancel") };
}
