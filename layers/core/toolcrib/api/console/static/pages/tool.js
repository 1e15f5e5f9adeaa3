import { get, path } from "../api.js";
import { facts, h, heading, json, jsonText, link, section, table } from "../ui.js";
import { policy } from "./tools.js";

const CHOICES_SHOWN = 6;

// Say what a schema accepts. `root` is the schema in which its references are resolved.
function typeOf(schema, root, followed = []) {
  if (schema === false) return "nothing";
  const of = (part) => typeOf(part, root, followed);
  const distinct = (types, word) => [...new Set(types)].join(` ${word} `);
  const { $ref, type, items, allOf, anyOf, oneOf } = schema ?? {};
  if (typeof $ref === "string") {
    const keys = $ref.split("/").slice(1).map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"));
    const target = keys.reduce((value, key) => value?.[key], root);
    if (!$ref.startsWith("#") || !target || followed.includes($ref)) return keys.at(-1) ?? $ref;
    return typeOf(target, root, [...followed, $ref]);
  }
  if (schema?.const !== undefined) return jsonText(schema.const);
  if (schema?.enum) {
    const shown = schema.enum.slice(0, CHOICES_SHOWN).map((value) => jsonText(value));
    const more = schema.enum.length - shown.length;
    return distinct(more ? [...shown, `${more} more`] : shown, "or");
  }
  const named = (name) => (name === "array" && items ? `array of (${of(items)})` : name);
  if (type) return distinct([type].flat().map(named), "or");
  if (anyOf ?? oneOf) return distinct((anyOf ?? oneOf).map(of), "or");
  const required = allOf?.map(of).filter((each) => each !== "any");
  if (required?.length) return distinct(required, "and");
  return schema?.properties ? "object" : items ? named("array") : "any";
}

export default async function tool({ id }) {
  const tool = await get(path`tools/${id}`);
  const { properties = {}, required = [] } = tool.input_schema;
  const shown = (title, value) => value && section(title, null, json(value));
  const columns = {
    "Name.name.mono": ([name]) => name,
    "Type.type.muted": ([name, schema]) =>
      [typeOf(schema, tool.input_schema), required.includes(name) && ", required"],
    "Description.wide.prose": ([, schema]) => String(schema.description ?? ""),
  };
  const calling = {
    Approval: tool.requires_approval ? "Required" : "Not required",
    Loading: tool.defer_loading ? "When found" : "Always (hot)",
    "Safe to repeat": tool.read_only || tool.idempotent ? "Yes" : "No",
    Timeout: `${tool.timeout_seconds} s`,
  };
  const parameters = Object.entries(properties);
  return [
    heading(h("span.mono", tool.name), null, policy(tool)),
    h("p.prose.lead", tool.description),
    facts({
      Source: tool.source ? link(path`#/tools?source=${tool.source}`, tool.source) : "None",
      ...(tool.entry ? { Use: "In your own loop only. toolcrib does not find or call it." } : calling),
    }),
    tool.original && tool.original.name !== tool.name &&
      section("Original name", null, h("p.mono.prose", tool.original.name)),
    parameters.length > 0 && section("Arguments", null, table(parameters, columns)),
    tool.hints.length > 0 && section("Search hints", null, h("p.prose", tool.hints.join("\n"))),
    h(".columns", shown("Input schema", !tool.entry && tool.input_schema),
      shown("Examples", tool.input_examples), shown("Entry", tool.entry),
      shown("Target", tool.target && { ...tool.target, auth: tool.auth ?? undefined })),
  ];
}
