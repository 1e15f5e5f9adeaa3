import { get } from "../api.js";
import {
  action, badge, empty, h, heading, number, pager, runLink, section, table, tokensIn, when,
} from "../ui.js";

const COLUMNS = {
  "Run.mono": (run) => runLink(run.id, run.id.slice(0, 12)),
  Status: (run) => badge(run.status),
  "Outcome.wide.clip": (run) => run.pending.length
    ? h("span.mono", [...new Set(run.pending.map((call) => call.tool))].join(", "),
      run.pending.length > 1 && ` (${number(run.pending.length)} calls)`)
    : (run.error ?? run.text ?? (run.result && "A direct call"))?.slice(0, 300),
  "Caller.muted": (run) => run.caller,
  "Tokens.number": ({ usage }) => number(tokensIn(usage) + usage.output_tokens),
  "Started.muted": (run) => when(run.created_at),
};

export default async function runs() {
  const [waiting, all] = [h(""), h("")];
  const list = (element, status, none) => pager(element, status ?? "all", async (cursor) => {
    const page = await get("runs", { status, cursor });
    return [page.runs.length ? table(page.runs, COLUMNS) : none, page.next_cursor];
  });
  const refresh = () => Promise.all([
    list(waiting, "waiting", empty("", "No run waits for an answer.")),
    list(all, null, empty("No runs yet", "They appear here from the chat, the API, Slack and queues.")),
  ]);
  await refresh();
  return [
    heading("Runs", "Every caller's runs, newest first.", action("button", "Refresh", refresh)),
    section("Waiting", null, waiting),
    section("All", null, all),
  ];
}
