// Following a run as it goes, with a card for the calls that it waits on.

import { get, path, send } from "./api.js";
import { approvalCard, resultCard } from "./pending.js";
import { fill, h, problem } from "./ui.js";

const AT_WORK_MS = 400;
// Someone may answer elsewhere.
export const WAITING_MS = 3000;

export const hasEnded = (run) => !["queued", "running", "waiting"].includes(run.status);
const nameOf = (call) => `${call.kind} ${call.call_id}`;

// Calls `show(run, events, complete)` now and after each change, until the events are complete or
// the page is left. `around` wraps each change to the page. Resolves to `cards`, the element that
// holds the pending calls, and to functions that read the run again and cancel it.
export async function follow(id, signal, show, around = (change) => change()) {
  const [events, carded] = [[], new Set()];
  const [pending, trouble] = [h(".stack"), h("")];
  let cursor, run, wake, shown;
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
      if (call.kind !== "approval") pending.append(resultCard(call, answer));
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
      show(run, events, !cursor);
      drawCards();
    });
  }
  // One read at a time, or two would add the same events.
  const refresh = () => (reading = reading.then(read, read));

  async function poll() {
    while (cursor) {
      const idle = run.status === "waiting" || trouble.firstChild || document.hidden;
      await new Promise((resolve) => setTimeout((wake = resolve), idle ? WAITING_MS : AT_WORK_MS));
      if (signal.aborted) return;
      try {
        await refresh();
        fill(trouble);
      } catch (error) {
        const gone = error.status === 404;
        fill(trouble, problem(gone ? error.message : `${error.message} Trying again.`));
        if (gone) return;
      }
    }
  }

  await refresh();
  poll();
  return { cards: h(".stack.controls", pending, trouble), refresh, cancel: () => post("cancel") };
}
