import { get, getAll, path, send } from "../api.js";
import { APPROVAL, importForm, reportOf } from "../import.js";
import { action, badge, empty, fill, h, heading, link, number, problem, section, table, when } from "../ui.js";

const TASK_MS = 1000;

const failure = ({ name, sync_error, sync_error_at }) => [
  h(".bad", h("strong", "The last sync did not complete"), sync_error_at && [", ", when(sync_error_at)],
    ": ", sync_error),
  h(".muted", "Mend the cause, then press Sync or run ", h("code", `toolcrib sources sync ${name}`), "."),
];

// The worker syncs a large source. Resolves to nothing if the page is left before it ends.
async function sync(name, signal) {
  const reply = await send("POST", path`sources/${name}/sync`, {});
  if (!reply.task_id) return reply;
  while (!signal.aborted) {
    const { report, error } = await get(path`source-tasks/${reply.task_id}`);
    if (error) throw new Error(error);
    if (report) return report;
    await new Promise((resolve) => setTimeout(resolve, TASK_MS));
  }
}

export default async function sources({ signal }) {
  const [list, outcome] = [h(""), h(".outcome", { role: "status", tabIndex: -1 })];
  let all;
  async function draw() {
    all = await getAll("sources", "sources");
    fill(list, all.length ? table(all, columns)
      : empty("No sources yet", "Add one below, or with ", h("code", "toolcrib import FILE --source NAME"),
        ". A file of definitions that is imported without --source makes no source."));
  }
  async function tell(content) {
    fill(outcome, content);
    await draw();
    outcome.focus();
  }
  const syncButton = ({ name }) => action("button.small", "Sync", async () => {
    const told = (report) => report && reportOf(name, report);
    await tell(await sync(name, signal).then(told, (error) => problem(`${name}: ${error.message}`)));
  });
  const columns = {
    "Name.name": ({ name, enabled }) =>
      [link(path`#/tools?source=${name}`, name), " ", !enabled && badge("disabled")],
    "Kind": (source) => badge(source.kind),
    "Tools.number": (source) => number(source.tool_count),
    "From.wide.prose": (source) => [
      h(".mono.muted", source.location ?? source.uploaded_from ?? source.server?.url ?? source.server?.command),
      source.sync_error && failure(source),
    ],
    "Approval": (source) => APPROVAL[source.approval],
    "Synced.muted": (source) => (source.synced_at ? when(source.synced_at) : "Never"),
    "": (source) => (source.location || source.server) && syncButton(source),
  };
  await draw();
  const find = (name) => all.find((source) => source.name === name);
  return [
    heading("Sources", "The API descriptions, MCP servers and files that tools come from."),
    list,
    outcome,
    section("Add a source", "A document or a file is an OpenAPI description, or a list of tool definitions.",
      importForm(find, (name, report) => tell(reportOf(name, report)))),
  ];
}
