import { get, path } from "../api.js";
import { facts, h, heading, json, link, section, table } from "../ui.js";
import { policy } from "./tools.js";

export default async function tool({ id }) {
  const tool = await get(path`tools/${id}`);
  const { properties = {}, required = [] } = tool.input_schema;
  const shown = (title, value) => value && section(title, null, json(value));
  const columns = {
    "Name.name.mono": ([name]) => name,
    "Type.muted": ([name, schema]) =>
      [[schema.type ?? "any"].flat().join(" or "), required.includes(name) && ", required"],
    "Description.wide.prose": ([, schema]) => String(schema.description ?? ""),
  };
  const parameters = Object.entries(properties);
  return [
    heading(h("span.mono", tool.name), null, policy(tool)),
    h("p.prose.lead", tool.description),
    facts({
      Source: tool.source ? link(path`#/tools?source=${tool.source}`, tool.source) : "None",
      Approval: tool.requires_approval ? "Required" : "Not required",
      Loading: tool.defer_loading ? "When found" : "Always (hot)",
      "Safe to repeat": tool.read_only || tool.idempotent ? "Yes" : "No",
      Timeout: `${tool.timeout_seconds} s`,
    }),
    tool.original && tool.original.name !== tool.name &&
      section("Original name", null, h("p.mono.prose", tool.original.name)),
    parameters.length > 0 && section("Arguments", null, table(parameters, columns)),
    tool.hints.length > 0 && section("Search hints", null, h("p.prose", tool.hints.join("\n"))),
    h(".columns", shown("Input schema", tool.input_schema), shown("Examples", tool.input_examples),
      shown("Entry", tool.entry),
      shown("Target", tool.target && { ...tool.target, auth: tool.auth ?? undefined })),
  ];
}
