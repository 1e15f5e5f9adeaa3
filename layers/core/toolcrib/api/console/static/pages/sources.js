import { getAll, path } from "../api.js";
import { badge, empty, h, heading, link, number, table, when } from "../ui.js";

const APPROVAL = { writes: "For writes", destructive: "If destructive", never: "Never" };

export default async function sources() {
  const all = await getAll("sources", "sources");
  const columns = {
    "Name.name": ({ name, enabled }) =>
      [link(path`#/tools?source=${name}`, name), " ", !enabled && badge("disabled")],
    "Kind.optional": (source) => badge(source.kind),
    "Tools.number": (source) => number(source.tool_count),
    "From.wide.prose": ({ location, uploaded_from, server, sync_error }) => [
      h(".mono.muted", location ?? uploaded_from ?? server?.url ?? server?.command),
      sync_error && h(".bad", sync_error),
    ],
    "Approval.optional": (source) => APPROVAL[source.approval],
    "Synced.optional.muted": (source) => (source.synced_at ? when(source.synced_at) : "Never"),
  };
  return [
    heading("Sources", "The API descriptions, MCP servers and files that tools come from."),
    all.length ? table(all, columns)
      : empty("No sources yet", "Add one with ", h("code", "toolcrib import FILE"), "."),
  ];
}
