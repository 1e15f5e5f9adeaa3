import { getAll, path } from "../api.js";
import { badge, empty, h, heading, link, number, table, when } from "../ui.js";

const APPROVAL = { writes: "For writes", destructive: "If destructive", never: "Never" };

const failure = ({ name, sync_error, sync_error_at }) => [
  h(".bad", h("strong", "The last sync did not complete"), sync_error_at && [", ", when(sync_error_at)],
    ": ", sync_error),
  h(".muted", "Mend the cause, then run ", h("code", `toolcrib sources sync ${name}`), "."),
];

export default async function sources() {
  const all = await getAll("sources", "sources");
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
  };
  return [
    heading("Sources", "The API descriptions, MCP servers and files that tools come from."),
    all.length ? table(all, columns)
      : empty("No sources yet", "Add one with ", h("code", "toolcrib import FILE --source NAME"),
        ". A file of definitions that is imported without --source makes no source."),
  ];
}
