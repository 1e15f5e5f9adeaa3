import { get, path, send } from "../api.js";
import {
  action, badge, count, empty, fill, h, heading, link, number, runLink, section, table, toolLink, when,
} from "../ui.js";

// Anthropic's advice is three to five.
const MOST_HOT = 5;

// A form that gives a tool the query as a hint, or the mark that a tool has it.
function mending(miss) {
  const mended = (name) => [badge("mended", "good"), "A hint of", toolLink(name)];
  if (miss.hinted) return h(".row.mend", mended(miss.hinted));
  const name = h("input", {
    ariaLabel: `Tool for ${miss.query}`, placeholder: "The tool that it should find",
    onkeydown: (event) => event.key === "Enter" && add.click(),
  });
  const add = action("button", "Add as hint", async () => {
    if (!name.value.trim()) throw new Error("Name a tool first.");
    const tool = await send("PATCH", path`tools/${name.value.trim()}`, { hints: [miss.query] });
    fill(form, mended(tool.name)).querySelector("a").focus();
  });
  const form = h(".row.mend", name, add);
  return form;
}

function misses(items) {
  if (!items.length) return empty("", "None in these runs.");
  return table(items, {
    "Query.wide.prose": (miss) => [link(path`#/search?q=${miss.query}`, miss.query), " ",
      miss.by_pattern && badge("regex"),
      miss.found.length > 0 && h(".row.muted.found", "Found", miss.found.map(toolLink)),
      !miss.by_pattern && mending(miss)],
    "Runs.number": (miss) => number(miss.runs),
    Latest: (miss) => runLink(miss.run_id, "Timeline"),
  });
}

export default async function fix() {
  const report = await get("insights");
  const tally = h("span");
  const recount = (change) => {
    const hot = (report.hot_count += change);
    fill(tally, badge(`${number(hot)} hot`, hot > MOST_HOT ? "warn" : "plain"));
  };
  recount(0);

  function toggle(tool) {
    const button = action("button", "", async () => {
      await send("PATCH", path`tools/${tool.name}`, { defer_loading: tool.hot });
      tool.hot = !tool.hot;
      recount(tool.hot ? 1 : -1);
      label();
    });
    const mark = badge("hot", "info");
    const label = () => {
      fill(button, tool.hot ? "Defer" : "Make hot");
      mark.hidden = !tool.hot;
    };
    label();
    return h(".row.toggle", mark, button);
  }

  const covers = report.runs
    ? [`From the latest ${count(report.runs, "run")} with Claude, since `, when(report.since), "."]
    : "There are no runs with Claude to learn from yet.";
  return [
    heading("What to fix", covers),
    h(".columns",
      h("",
        section("Searches that found nothing", "Add the missing tool, or give one these words as a hint.",
          misses(report.found_nothing)),
        section("Searches that led to no call",
          "No hit was called with success. Check their descriptions, or the run for an error.",
          misses(report.led_to_no_call))),
      h("", section(["Most used tools ", tally],
        "A hot tool is always loaded and needs no search. Anthropic advises three to five.",
        report.tools.length ? table(report.tools, {
          "Tool.wide.prose": (tool) => toolLink(tool.name),
          "Calls.number": (tool) => number(tool.calls),
          "Loading.number": toggle,
        }) : empty("", "No tool was called in these runs.")))),
  ];
}
