import { getAll } from "../api.js";
import { empty, filters, h, heading, load, number, table, tokensIn } from "../ui.js";

const LABELS = { day: "Day", agent: "Agent", caller: "Caller", user: "User", model: "Model" };
const FIELDS = { by: ["By", LABELS], since: ["From (UTC)", "date"], until: ["Before", "date"] };
const COUNTS = {
  Runs: (total) => total.runs,
  "Model calls": ({ usage }) => usage.model_calls,
  "Tokens in": ({ usage }) => tokensIn(usage),
  "From the cache": ({ usage }) => usage.cache_read_input_tokens,
  "Tokens out": ({ usage }) => usage.output_tokens,
};
const sum = (parts, count) => parts.reduce((all, part) => all + count(part), 0);

async function totals(query) {
  const { by } = query;
  // A group may have a part in each page of the reply.
  const groups = [...Map.groupBy(await getAll("usage", "totals", query), (part) => part[by])];
  if (!groups.length) return empty("No runs ended in these days");
  const size = ([label, parts]) => by === "day" ? Date.parse(label) : sum(parts, COUNTS["Tokens in"]);
  groups.sort((one, other) => size(other) - size(one));
  const columns = { [`${LABELS[by]}.wide`]: ([label]) => label ?? h("span.muted", "none") };
  for (const [title, count] of Object.entries(COUNTS)) {
    columns[`${title}.number`] = ([, parts]) => number(sum(parts, count));
  }
  return table(groups, columns);
}

export default async function usage({ query }) {
  const list = h("");
  const form = await filters(FIELDS, query, (wanted) => load(list, () => totals(wanted)));
  return [heading("Usage", "The runs that ended in the last 30 days, or those you choose."), form, list];
}
