// Claude's Markdown as elements. The library only splits it into tokens, so no HTML is ever parsed.

import { h } from "./ui.js";
import { Lexer, getDefaults } from "./vendor/marked.js";

// The lexer's time can grow with the square of a paragraph's length. Longer text stays plain.
const MAX_CHARACTERS = 100_000;
const MAX_PARAGRAPH_CHARACTERS = 5000;
// Elements that are nested some thousand deep can crash a tab.
const TOO_DEEP = `${"* > ".repeat(50)}*`;
const PROTOCOLS = ["http:", "https:", "mailto:"];
// The lexer leaves named entities to an HTML parser. Any but these stay as they were written.
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&nbsp;": "\xa0" };
const decoded = (text) => text.replace(/&\w+;/g, (entity) => ENTITIES[entity] ?? entity);

class BoundedLexer extends Lexer {
  inlineTokens(text, tokens = []) {
    if (text.length <= MAX_PARAGRAPH_CHARACTERS) return super.inlineTokens(text, tokens);
    tokens.push({ type: "plain", raw: text });
    return tokens;
  }
}

export function markdown(text) {
  const plain = () => h("p.prose", text);
  if (text.length > MAX_CHARACTERS) return plain();
  try {
    const tokens = new BoundedLexer({ ...getDefaults(), breaks: true }).lex(text);
    const element = h(".markdown", tokens.map(nodeOf));
    return element.querySelector(TOO_DEEP) ? plain() : element;
  } catch {
    return plain(); // It is nested too deeply for the stack.
  }
}

// A run's text. JSON for a schema, and toolcrib's account of a run that broke off, are no Markdown.
export function answerOf({ status, output, text }) {
  return status === "completed" && output == null ? markdown(text) : h("p.prose", text);
}

function nodeOf(token) {
  const children = token.tokens?.map(nodeOf);
  switch (token.type) {
    case "space": case "def": return null;
    case "text": return children ?? decoded(token.text);
    case "escape": return token.text;
    case "paragraph": return h("p", children);
    // The page's own headings are the first two levels.
    case "heading": return h(`h${Math.min(token.depth + 2, 6)}`, children);
    case "blockquote": case "strong": case "em": case "del": return h(token.type, children);
    case "br": case "hr": return h(token.type);
    case "code": return h("pre", token.text);
    case "codespan": return h("code", token.text);
    case "list": return h(token.ordered ? "ol" : "ul", { start: token.start }, token.items.map(nodeOf));
    case "list_item": return h("li", children);
    case "checkbox": return token.checked ? "☑ " : "☐ ";
    case "table": return tableOf(token);
    case "link": return linkOf(token, children);
    // Loading an image would send its address, and any data in it, to a stranger.
    case "image": return ["Image: ", linkOf(token, children)];
    default: return h(token.block ? "p.prose" : "span.prose", token.raw);
  }
}

// Only the address can be clicked, so no label can hide where a link leads.
function linkOf({ href, autolink, raw, text }, label) {
  const url = URL.parse(autolink ? href : decoded(href));
  // In https://bank.example@other.example, what looks like the host is a user's name.
  if (!PROTOCOLS.includes(url?.protocol) || url.username || url.password) return raw;
  const anchor = h("a", { href: url.href, target: "_blank", rel: "noreferrer", dir: "ltr" }, url.href);
  return autolink || text === href ? anchor : [label, " (", anchor, ")"];
}

function tableOf({ header, rows }) {
  const cell = ({ header, align, tokens }) => h(`${header ? "th" : "td"}.${align ?? "left"}`, tokens.map(nodeOf));
  const row = (cells) => h("tr", cells.map(cell));
  return h(".card", h("table", h("thead", row(header)), h("tbody", rows.map(row))));
}
