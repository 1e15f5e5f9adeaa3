import { send } from "../api.js";
import { duration, empty, h, heading, load, remember, toolLink } from "../ui.js";

const MODES = {
  hybrid: ["Hybrid", "Meaning and words. Claude's default."],
  bm25: ["BM25", "Words alone."],
  regex: ["Regex", "A Python regular expression."],
};
const LIMIT = 10;

async function results(query, mode) {
  const began = performance.now();
  const { tools, note } = await send("POST", "search", { query, mode, limit: LIMIT });
  const took = duration((performance.now() - began) / 1000);
  if (!tools.length) return empty("Nothing found", note);
  const hit = (tool) => h("li",
    h(".row", toolLink(tool.name), mode !== "regex" && h("span.muted.end.number", tool.score.toFixed(2))),
    h(".muted.clip", tool.description.slice(0, 300)));
  return [h("ol.card.hits", tools.map(hit)), h("p.muted.note", `${took} round trip. `, note)];
}

export default function search({ query: { q = "" } }) {
  const input = h("input", {
    type: "search", value: q, required: true, maxLength: 500, autofocus: true,
    ariaLabel: "Query", placeholder: "What should the tool do?",
  });
  const lists = Object.keys(MODES).map((mode) => [mode, h("", empty("", "Results appear here."))]);
  const run = () => lists.forEach(([mode, list]) => load(list, () => results(input.value, mode)));
  const onsubmit = (event) => {
    event.preventDefault();
    remember({ q: input.value });
    run();
  };
  if (q) run();
  return [
    heading("Search", "Try a query as Claude would, in all three modes."),
    h("form.ask", { onsubmit }, input, h("button.primary", "Search")),
    h(".columns", lists.map(([mode, list]) => {
      const [title, note] = MODES[mode];
      return h("section", { ariaLabel: title }, h("h2", title), h("p.muted", note), list);
    })),
  ];
}
