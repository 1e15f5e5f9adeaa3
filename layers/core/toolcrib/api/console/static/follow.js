// Following a run as it goes, and answering the calls that it waits on.

import { get, path, send } from "./api.js";
import { action, badge, fill, h, json, problem, toolLink, when } from "./ui.js";

const AT_WORK_MS = 400;
// Someone may answer elsewhere.
const WAITING_MS = 3000;

// Calls `show(run, events)` now and after each change, until the run ends or the page is left.
// Resolves to the element that holds the run's pending calls and its Cancel button.
export async function follow(id, signal, show) {
  const [events, cards] = [[], new Map()];
  const [pending, trouble] = [h(".stack"), h("")];
  let cursor, run, wake;

  const post = async (route, body) => {
    await send("POST", path`runs/${id}/${route}`, body);
    wake();
  };
  const cancel = h("", action("button", "Cancel run", () => post("cancel")));

  async function read() {
    const page = await get(path`runs/${id}/events`, { cursor });
    run = await get(path`runs/${id}`);
    events.push(...page.events);
    cursor = page.next_cursor;
    show(run, events);
    cancel.hidden = !["queued", "running", "waiting"].includes(run.status);
    // A card stays as it is while it waits, so that nothing moves under a click or loses focus.
    const keyed = new Map(run.pending.map((call) => [`${call.kind} ${call.call_id}`, call]));
    for (const [name, element] of cards) if (!keyed.has(name)) element.remove();
    for (const [name, call] of keyed) {
      if (!cards.has(name)) cards.set(name, pending.appendChild(card(call, post)));
    }
  }

  async function poll() {
    while (cursor) {
      const idle = run.status === "waiting" || trouble.firstChild || document.hidden;
      await new Promise((resolve) => setTimeout((wake = resolve), idle ? WAITING_MS : AT_WORK_MS));
      if (signal.aborted) return;
      try {
        await read();
        fill(trouble);
      } catch (error) {
        const gone = error.status === 404;
        fill(trouble, problem(gone ? error.message : `${error.message} Trying again.`));
        if (gone) return;
      }
    }
  }

  await read();
  poll();
  return h(".stack.controls", pending, trouble, cancel);
}

function card(call, post) {
  const answer = (route, body) => post(route, { call_id: call.call_id, wait_seconds: 0, ...body });
  const decide = (approve) => () => answer("approvals", { approve });
  const result = h("textarea", { ariaLabel: "Result", placeholder: "The result, as text", rows: 2 });
  const asks = call.kind === "approval";
  const answers = asks
    ? [action(`button.${call.destructive ? "danger" : "primary"}`, "Approve", decide(true)),
      action("button", "Decline", decide(false))]
    : [result, action("button", "Send result", () => answer("tool-results", { content: result.value }))];
  return h(".card.pending", { role: "group", ariaLabel: `Pending call of ${call.tool}` },
    h(".row", h("strong", asks ? "Approve this call?" : "The caller runs this tool"),
      toolLink(call.tool), call.destructive && badge("destructive", "bad")),
    json(call.input),
    h(".row", answers, h("span.muted.end", "Expires ", when(call.expires_at))));
}
