import { get, send } from "../api.js";
import { badge, empty, h, heading, link, pager, remember, table, toolLink } from "../ui.js";

const PAGE = 50;
const TYPING_MS = 200;

export const policy = (tool) => h("span.row",
  tool.destructive ? badge("destructive", "bad") : badge(tool.read_only ? "read-only" : "writes"),
  tool.requires_approval && badge("approval", "warn"),
  !tool.defer_loading && badge("hot", "info"),
  !tool.enabled && badge("disabled"));

const COLUMNS = {
  "Name.name": (tool) => toolLink(tool.name),
  "Description.wide.clip.muted": (tool) => tool.description.slice(0, 300),
};

export default async function tools({ query: { source, filter = "" }, signal }) {
  const list = h(".tools");
  let timer;

  async function browse(cursor) {
    const page = await get("tools", { source, cursor, limit: PAGE });
    const none = empty("No tools here yet", "Add some with ", h("code", "toolcrib import FILE"), ".");
    const columns = { ...COLUMNS, Policy: policy };
    return [page.tools.length ? table(page.tools, columns) : none, page.next_cursor];
  }

  // The search index answers this, so no request reads the whole catalog.
  async function matching(text, cursor) {
    const query = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    const from = Number(cursor);
    const limit = Math.min(from + PAGE + 1, 10_000);
    const page = await send("POST", "search", { query, mode: "regex", limit, cursor });
    const shown = page.tools.slice(0, PAGE);
    const more = page.next_cursor || page.tools.length > PAGE;
    const none = empty("No enabled tool has this text", link("#/search", "Search by meaning"));
    return [shown.length ? table(shown, COLUMNS) : none, more && String(from + shown.length)];
  }

  const show = (text) => pager(list, text ? (cursor) => matching(text, cursor) : browse);
  function oninput({ target }) {
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (signal.aborted) return;
      remember({ filter: target.value });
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
