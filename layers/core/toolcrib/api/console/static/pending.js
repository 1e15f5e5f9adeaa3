// The cards on which a person answers a run's pending calls.

import { send } from "./api.js";
import { action, badge, count, fill, h, json, jsonText, number, toolLink, when } from "./ui.js";

// A new card cannot be approved at once, since the click was aimed at whatever was there before.
const SETTLE_MS = 500;

// Each function returns a card with `update(waits)`, where `waits(call)` says if a call is pending.
// A card keeps its calls and its size for as long as one of them waits. So nothing moves under the
// pointer, and a decision covers no call that came later.

export function approvalCard(calls, explanation, post) {
  const many = calls.length > 1;
  const tools = [...new Set(calls.map((call) => call.tool))];
  const destructive = calls.some((call) => call.destructive);
  const checkbox = (fields) => h("input", { type: "checkbox", ...fields });
  const boxes = calls.map(() => checkbox({ checked: true, onchange: recount }));
  const all = checkbox({ onchange: chooseAll });
  const allow = checkbox();
  const reason = h("input", { ariaLabel: "Reason", placeholder: "Reason (optional)", maxLength: 2000 });
  const tally = h("span.tally");

  const open = () => boxes.filter((box) => !box.disabled);
  const chosen = () => calls.filter((_, place) => boxes[place].checked);
  function chooseAll() {
    for (const box of open()) box.checked = all.checked;
    recount();
  }
  function recount() {
    all.checked = chosen().length === open().length;
    fill(tally, `${number(chosen().length)} of ${number(open().length)} chosen`);
  }

  const decide = (approve) => async () => {
    const call_ids = chosen().map((call) => call.call_id);
    if (!call_ids.length) throw new Error("Choose at least one call.");
    const allow_tool = approve && allow.checked ? tools[0] : null;
    await post("approvals", { call_ids, approve, allow_tool, reason: reason.value.trim() || null });
    reason.value = "";
  };
  const approve = action(`button.${destructive ? "danger" : "primary"}`, "Approve", decide(true));
  approve.ariaDisabled = "true";
  setTimeout(() => (approve.ariaDisabled = null), SETTLE_MS);

  const line = (call, place) => h("label.choice", boxes[place],
    h("span.mono.prose", call.tool, " ", h("span.muted", jsonText(call.input))),
    call.destructive && tools.length > 1 && badge("destructive", "bad"));
  const named = (tool) => h("span", toolLink(tool),
    many && tools.length > 1 && ` × ${number(calls.filter((call) => call.tool === tool).length)}`);
  const label = many ? count(calls.length, "pending call") : `Pending call of ${tools[0]}`;
  const card = h(".card.pending", { role: "group", ariaLabel: label },
    h(".row", h("strong", many ? `Approve these ${number(calls.length)} calls?` : "Approve this call?"),
      tools.map(named), destructive && badge("destructive", "bad")),
    many ? [h("label.choice", all, tally), h(".scroll.choices", calls.map(line))] : json(calls[0].input),
    tools.length === 1 && h("label.choice", allow, "Also allow this tool for the rest of the run"),
    reason,
    h(".row", approve, action("button", "Decline", decide(false)), expiry(calls[0])));

  function update(waits) {
    calls.forEach((call, place) => {
      if (!waits(call)) Object.assign(boxes[place], { checked: false, disabled: true });
    });
    recount();
  }
  const said = explanation && h("p.prose.explanation", h("span.muted", "Claude: "), explanation);
  return Object.assign(h(".stack", said, card), { calls, update });
}

export function resultCard(call, post) {
  const result = h("textarea", { ariaLabel: "Result", placeholder: "The result, as text", rows: 2 });
  const give = () => post("tool-results", { call_id: call.call_id, content: result.value });
  const card = h(".card.pending", { role: "group", ariaLabel: `Pending call of ${call.tool}` },
    h(".row", h("strong", "The caller runs this tool"), toolLink(call.tool),
      call.destructive && badge("destructive", "bad")),
    json(call.input),
    h(".row", result, action("button", "Send result", give), expiry(call)));
  return Object.assign(card, { calls: [call], update: (waits) => (card.inert = !waits(call)) });
}

// The code counts only from the run's own caller, so an admin cannot sign another's user in.
export function signInCard(calls, run, refresh) {
  const { source, url } = calls[0];
  const code = h("input", { ariaLabel: "Code", placeholder: "The code from that page", autocomplete: "off" });
  async function confirm() {
    await send("POST", "connections", { code: code.value, user: run.user });
    await refresh();
  }
  const card = h(".card.pending", { role: "group", ariaLabel: `Sign-in to ${source}` },
    h(".row", h("strong", `${run.user} has to sign in to ${source}`),
      h("a", { href: url, target: "_blank", rel: "noreferrer" }, "Sign in")),
    h("p.muted", `Only ${run.user} should follow the link, and only ${run.caller} can hand in the code.`),
    h(".row", code, action("button", "Connect", confirm), expiry(calls[0])));
  return Object.assign(card, { calls, update: (waits) => (card.inert = !calls.some(waits)) });
}

const expiry = (call) => h("span.muted.end", "Expires ", when(call.expires_at));
