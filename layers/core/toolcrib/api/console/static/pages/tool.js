import { get, path, send } from "../api.js";
import { action, facts, fill, h, heading, json, jsonText, link, section, table } from "../ui.js";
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

export default async function tool({ id, may }) {
  const page = h("");
  const draw = (tool) => fill(page, describe(tool, may("admin") && controls(tool, change)));
  async function change(settings) {
    const place = [...page.querySelectorAll("button, input")].indexOf(document.activeElement);
    draw(await send("PATCH", path`tools/${id}`, settings));
    page.querySelectorAll("button, input")[place]?.focus();
  }
  return draw(await get(path`tools/${id}`));
}

function controls(tool, change) {
  const toggle = (setting, whileOn, whileOff) =>
    action("button", tool[setting] ? whileOn : whileOff, () => change({ [setting]: !tool[setting] }));
  const state = toggle("enabled", "Disable", "Enable");
  if (tool.entry) return section("Change", null, h(".row", state));
  const hint = h("input", {
    ariaLabel: "Hint", placeholder: "Words that should find this tool", maxLength: 1000,
    onkeydown: (event) => event.key === "Enter" && !event.isComposing && add.click(),
  });
  const add = action("button", "Add hint", async () => {
    if (!hint.value.trim()) throw new Error("Write a hint first.");
    await change({ hints: [hint.value.trim()] });
  });
  return section("Change", "Changes outlast syncs. Hints that came with the definition or the source stay.",
    h(".stack",
      h(".row", state, toggle("requires_approval", "Run without approval", "Require approval"),
        toggle("defer_loading", "Make hot", "Defer")),
      h(".ask.lead", hint, add,
        tool.hints.length > 0 && action("button", "Remove added hints", () => change({ hints: null })))));
}

function describe(tool, controls) {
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
    controls,
    h(".columns", shown("Input schema", !tool.entry && tool.input_schema),
      shown("Examples", tool.input_examples), shown("Entry", tool.entry),
      shown("Target", tool.target && { ...tool.target, auth: tool.auth ?? undefined })),
  ];
}
