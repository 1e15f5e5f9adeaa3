// The form that adds a source, and the report of an import or a sync.

import { path, send } from "./api.js";
import { base64Of, checkSize } from "./files.js";
import { action, count, field, fill, h, number, select } from "./ui.js";

export const APPROVAL = { writes: "For writes", destructive: "If destructive", never: "Never" };
const PLACES = { location: "A document's URL", server: "An MCP server's URL", file: "A file" };
const LINES_SHOWN = 200;

// `find(name)` gives the source of that name, if any. `done(name, report)` follows an import.
export function importForm(find, done) {
  const name = h("input", { required: true, maxLength: 50, oninput: describe });
  const place = select(PLACES, { onchange: describe });
  const url = h("input", { type: "url", required: true, placeholder: "https://" });
  const file = h("input", { type: "file", required: true });
  const approval = select({ "": "", ...APPROVAL });
  const baseUrl = h("input", { type: "url", placeholder: "Optional" });
  const secret = h("input", { placeholder: "Optional: its name, not its value" });

  // What is left empty is left out, so a source that is replaced keeps it.
  async function body() {
    const settings = {
      location: place.value === "location" ? url.value : null,
      server: place.value === "server" ? { type: "mcp", url: url.value } : null,
      uploaded_from: place.value === "file" ? file.files[0].name : null,
      approval: approval.value || undefined,
      base_url: baseUrl.value || undefined,
      auth: secret.value ? { type: "bearer", secret: secret.value.trim() } : undefined,
    };
    if (place.value !== "file") return { settings };
    checkSize([...file.files]);
    return { settings, document: await base64Of(file.files[0]) };
  }
  const importing = (dry_run) => async () => {
    if (!form.reportValidity()) return;
    const source = name.value.trim();
    const report = await send("PUT", path`sources/${source}`, { ...await body(), dry_run });
    await done(source, report);
    if (!dry_run && report.stored.length) form.reset();
    describe();
  };
  const submit = action("button.primary", "", importing(false));

  function describe() {
    const old = find(name.value.trim());
    fill(submit, old ? `Replace ${old.name}` : "Add source");
    fill(approval.options[0], old ? "As it is" : "The default: for writes");
    for (const [input, isUsed] of [[file, place.value === "file"], [url, place.value !== "file"]]) {
      input.disabled = input.parentElement.hidden = !isUsed;
    }
  }
  const form = h("form.card.stack.padded", { onsubmit: (event) => event.preventDefault() },
    h(".filters", field("Name", name), field("From", place), field("URL", url), field("File", file),
      field("Approval", approval), field("Base URL", baseUrl), field("Secret with a bearer token", secret)),
    h(".row", submit, action("button", "Preview", importing(true))));
  describe();
  return form;
}

export function reportOf(source, report) {
  function part(title, lines, open = false) {
    if (!lines.length) return null;
    const rest = lines.length - LINES_SHOWN;
    const shown = rest > 0 ? [...lines.slice(0, LINES_SHOWN), `and ${number(rest)} more`] : lines;
    return h("details", { open }, h("summary", `${title}: ${number(lines.length)}`), h("pre.scroll", shown.join("\n")));
  }
  const pairs = (object, word) => Object.entries(object ?? {}).map(([name, value]) => `${name}${word}${value}`);
  return h(".card.stack.padded",
    h("strong", report.dry_run && "Preview of ", `${source}: ${count(report.stored.length, "tool")}, `,
      `${number(report.without_approval)} without approval`),
    part("Added", report.added),
    part("Changed", pairs(report.changed, ": ")),
    part("Removed", report.removed, true),
    part("Renamed", pairs(report.renamed, " from ")),
    part("Refused", report.refused.map(({ name, reason }) => (name ? `${name}: ${reason}` : reason)), true),
    part("Still need approval, though their new definitions would not", report.held, true),
    part("Need approval, since nothing shows that they only read", report.waiting_gets),
    part("Keep overrides of their own", pairs(report.overruled, ": ")),
    report.notes.map((note) => h("p.muted.prose", note)));
}
