import { getAll } from "../api.js";
import { badge, empty, facts, h, heading, jsonText, number, part, section, toolLink } from "../ui.js";

function ruleOf(rule, stale) {
  const tool = rule.tool ?? rule;
  return h(".row", toolLink(tool), rule.if && h("span.mono.muted", `if ${jsonText(rule.if)}`),
    stale.includes(tool) && badge("not in force: the tool has changed", "warn"));
}

function card(agent) {
  const names = (title, list) => part(title, list.length > 0 && h("p.mono.prose", list.join("  ")));
  return section(agent.name, null, h(".card.stack.padded",
    facts({
      Model: [agent.model ?? "The default", agent.effort && `, ${agent.effort} effort`],
      Callers: ["Admins", ...agent.callers].join(", "),
      Scripts: agent.scripts ? "Yes" : "No",
      "Tokens a day": agent.tokens_per_day ? number(agent.tokens_per_day) : "No limit",
    }),
    part("Instructions", agent.instructions && h("p.prose.scroll", agent.instructions)),
    names("Tools", agent.tools),
    part("Hot tools", agent.hot && h(".row", agent.hot.length ? agent.hot.map(toolLink) : "None")),
    part("Runs without approval", agent.allow.length > 0 && agent.allow.map((rule) => ruleOf(rule, agent.stale_rules))),
    names("Approvers", agent.approvers),
    names("Slack channels", agent.slack_channels),
    part("Output schema", agent.output_schema && h("pre.scroll", jsonText(agent.output_schema, 2)))));
}

export default async function agents() {
  const all = await getAll("agents", "agents");
  return [
    heading("Agents", "Named bots, each with its own model, instructions, tools and rules."),
    all.length ? all.map(card) : empty("No agents yet", "Define them in a file for ", h("code", "toolcrib apply"), "."),
  ];
}
