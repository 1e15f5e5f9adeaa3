import { get } from "../api.js";
import { badge, empty, filters, h, heading, json, jsonText, pager, runLink, table, when } from "../ui.js";

const TONES = { succeeded: "good", failed: "bad", refused: "bad", unknown: "warn" };

function decision({ decided_by: caller, decided_by_user: user, rule, reason }) {
  const who = user ? `${user} through ${caller}` : caller;
  return [rule, who, reason].filter(Boolean).join(" · ");
}

const COLUMNS = {
  "When.muted": (record) => record.run_id ? runLink(record.run_id, when(record.at)) : when(record.at),
  Caller: (record) => record.caller,
  User: (record) => record.user,
  "What.mono": (record) => record.action ?? record.tool,
  Outcome: (record) => badge(record.outcome, TONES[record.outcome] ?? "plain"),
  "Decision.muted": decision,
  "Arguments.wide": ({ arguments: given }) =>
    given && h("details", h("summary.mono", jsonText(given).slice(0, 60)), json(given)),
};

const FIELDS = {
  user: ["User", "text"],
  caller: ["Caller", "text"],
  tool: ["Tool", "text"],
  since: ["From (UTC)", "date"],
  until: ["Before", "date"],
  kind: ["Kind", { "": "All", call: "Tool calls", change: "Admin changes" }],
  writes: ["Reads", { "": "Shown", true: "Left out" }],
};

export default async function audit({ query }) {
  const list = h("");
  const show = (wanted) => pager(list, "page", async (cursor) => {
    const { records, next_cursor: next } = await get("audit", { ...wanted, cursor });
    const none = empty("No records here", next && "Older ones may match. Go on to the next page.");
    return [records.length ? table(records, COLUMNS) : none, next];
  });
  const form = await filters(FIELDS, query, show);
  return [heading("Audit", "Every tool call and admin change, newest first."), form, list];
}
