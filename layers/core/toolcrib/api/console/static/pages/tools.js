import { get, send } from "../api.js";
import { badge, empty, h, heading, link, pager, remember, table, toolLink } from "../ui.js";

const PAGE = 50;
const TYPING_MS = 200;

const callPolicy = (tool) => [
  tool.destructive ? badge("destructive", "bad") : badge(tool.read_only ? "read-only" : "writes"),
  tool.requires_approval && badge("approval", "warn"),
  !tool.defer_loading && badge("hot", "info"),
];
// toolcrib never calls one of Anthropic's entries, so it has no policy.
export const policy = (tool) => h("span.row",
  tool.entry ? badge("Anthropic's entry") : callPolicy(tool), !tool.enabled && badge("disabled"));

function whyNoTools(me, source) {
  if (!me.tools.includes("*")) {
    return empty("This key matches no tool here", "Its globs are ", h("code", me.tools.join(" ")),
      ". A glob has to match a tool's whole name. An admin can make a key with others.");
  }
  if (source) return empty("No tools from this source", "It may have been removed, or have none enabled.");
  return empty("No tools here yet", "An admin adds them under Sources, or with ", h("code", "toolcrib import FILE"), ".");
}

// A regular expression for a text that has all of these words, in any order.
function withAllWords(text) {
  const words = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").split(/\s+/);
  return words.length === 1 ? words[0] : `(?s)^${words.map((word) => `(?=.*${word})`).join("")}`;
}

const COLUMNS = {
  "Name.name": (tool) => toolLink(tool.name),
  "Description.wide.clip.muted": (tool) => tool.description.slice(0, 300),
};

export default async function tools({ query: { source, filter = "" }, me, signal }) {
  const list = h(".tools");
  let timer;

  async function browse(cursor) {
    const page = await get("tools", { source, cursor, limit: PAGE });
    const columns = { ...COLUMNS, Policy: policy };
    return [page.tools.length ? table(page.tools, columns) : whyNoTools(me, source), page.next_cursor];
  }

  // The search index answers this, so no request reads the whole catalog.
  async function matching(text, cursor) {
    const query = withAllWords(text);
    const from = Number(cursor ?? 0);
    const limit = Math.min(from + PAGE + 1, 10_000);
    const page = await send("POST", "search", { query, mode: "regex", limit, cursor });
    const shown = page.tools.slice(0, PAGE);
    const more = page.next_cursor || page.tools.length > PAGE;
    const none = empty("No enabled tool has these words", link("#/search", "Search by meaning"));
    return [shown.length ? table(shown, COLUMNS) : none, more && String(from + shown.length)];
  }

  const show = (text) => pager(list, "page", text ? (cursor) => matching(text, cursor) : browse);
  function oninput({ target }) {
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (signal.aborted) return;
      remember({ filter: target.value, page: null });
      show(target.value.trim());
    }, TYPING_MS);
  }

  await show(filter.trim());
  if (source) return [heading(source, "The tools of this source.", link("#/tools", "All tools")), list];
  const input = h("input.filter", {
    type: "search", value: filter, maxLength: 90, oninput,
    ariaLabel: "Filter", placeholder: "Filter by name or description",
  });
  return [heading("Tools", "Everything in the catalog that this key may see.", input), list];
}
