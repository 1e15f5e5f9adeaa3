// Signing in, and routing. An address is #/page/id?query, and each page is a module in pages/.

import { get, key } from "./api.js";
// Pages load with the console. A browser never retries a module that once failed to load.
import agents from "./pages/agents.js";
import audit from "./pages/audit.js";
import chat from "./pages/chat.js";
import fix from "./pages/fix.js";
import run from "./pages/run.js";
import runs from "./pages/runs.js";
import search from "./pages/search.js";
import sources from "./pages/sources.js";
import tool from "./pages/tool.js";
import tools from "./pages/tools.js";
import usage from "./pages/usage.js";
import { badge, empty, fill, h, link, load, problem } from "./ui.js";

const ROLES = ["search", "agent", "admin"];
// Each page's title and least role. The API enforces roles; this only hides what it would refuse.
const PAGES = {
  tools: ["Tools", "search"],
  sources: ["Sources", "admin"],
  agents: ["Agents", "admin"],
  search: ["Search", "search"],
  chat: ["Chat", "agent"],
  runs: ["Runs", "admin"],
  fix: ["What to fix", "admin"],
  audit: ["Audit", "admin"],
  usage: ["Usage", "admin"],
};
const DETAILS = { tools: ["tool", "search"], runs: ["run", "agent"] };
const MODULES = { agents, audit, chat, fix, run, runs, search, sources, tool, tools, usage };

const brand = () => h("span.brand", "toolcrib");
let me, visit;

function signIn(message) {
  visit?.abort();
  key.forget();
  me = null;
  document.title = "toolcrib";
  const input = h("input", {
    id: "key", type: "password", autocomplete: "off", required: true,
    pattern: "\\s*[!-~]+\\s*", title: "A key has only ASCII characters, and no spaces.",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    key.set(input.value.trim());
    start();
  };
  fill(document.body, h("main.gate", h("form", { onsubmit },
    h("h1", brand()),
    h("label", { htmlFor: "key" }, "API key"), input,
    message && problem(message),
    h("button.primary", "Sign in"),
    h("p.muted", "The key stays in this tab. To make one:"),
    h("pre", "toolcrib keys create NAME --role admin"))));
  input.focus();
}

function start() {
  const waiting = h("main");
  fill(document.body, waiting);
  load(waiting, async () => {
    me = await get("me");
    route();
  });
}

async function route() {
  if (!me) return;
  visit?.abort();
  const { signal } = (visit = new AbortController());
  const may = (role) => ROLES.indexOf(me.role) >= ROLES.indexOf(role);
  const [, named, id, parameters] = location.hash.match(/^(?:#\/?)?([^/?]*)\/?([^?]*)(.*)/);
  const name = named || "tools";
  const known = Object.hasOwn(PAGES, name);
  const [module, role] = known ? (id && DETAILS[name]) || [name, PAGES[name][1]] : [];

  const tabs = Object.entries(PAGES).filter(([, [, least]]) => may(least)).map(([page, [title]]) =>
    h("a", { href: `#/${page}`, ariaCurrent: page === name ? "page" : null }, title));
  const main = h("main", { tabIndex: -1 });
  fill(document.body, h("header.top", brand(), h("nav", { ariaLabel: "Pages" }, tabs),
    h(".who", h("span.muted", me.name), badge(me.role),
      h("button.quiet", { onclick: () => signIn() }, "Sign out"))), main);
  document.title = known ? `${PAGES[name][0]} · toolcrib` : "toolcrib";

  await load(main, async () => {
    if (!known) return empty("There is no such page", link("#/tools", "Browse the tools"));
    if (!may(role)) return empty(`This page needs the role ${role}`, `This key has ${me.role}.`);
    const query = Object.fromEntries(new URLSearchParams(parameters));
    return MODULES[module]({ id: decodeURIComponent(id), query, me, may, signal });
  });
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

addEventListener("hashchange", route);
addEventListener("refused", (event) => key.get() && signIn(event.detail));
if (key.get()) start();
else signIn();
