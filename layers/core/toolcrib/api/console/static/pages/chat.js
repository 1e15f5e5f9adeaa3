import { drafts, get, path, send } from "../api.js";
import { attachmentOf, checkSize, drawFiles, tray } from "../files.js";
import { WAITING_MS, follow, hasEnded } from "../follow.js";
import { answerOf } from "../markdown.js";
import { drawSteps, stepsOf } from "../timeline.js";
import { action, count, empty, fill, h, load, pager, problem, runLink, when } from "../ui.js";

const TURNS_AT_ONCE = 10;
const THREADS_A_PAGE = 20;
const NO_AGENT = "default";

const nonce = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
function timezone() {
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  return timeZone === "Etc/Unknown" ? undefined : timeZone;
}
const page = document.documentElement;
const atEnd = () => page.scrollHeight - page.scrollTop - page.clientHeight < 80;
const toEnd = () => (page.scrollTop = page.scrollHeight);

async function threadLinks(current, cursor) {
  const { threads, next_cursor } = await get("threads", { cursor, limit: THREADS_A_PAGE });
  const links = threads.map(({ thread_id: id, created_at, first_message }) =>
    h("a", { href: path`#/chat/${id}`, title: id, ariaCurrent: id === current ? "page" : null },
      h("span.clip", first_message || "Files"), h("small.muted", when(created_at))));
  return [links, next_cursor];
}

// Resolves to a message with its run. The element has the `run`, and `refresh` and `cancel`.
async function turn({ run_id, message }, signal, around) {
  const [steps, answer, controls] = [h(".card.timeline"), h(".stack", { ariaLive: "polite" }), h("")];
  const [attached, returned] = [h(".files.end"), h(".files")];
  const article = h("article.stack", h("p.prose.said", message), attached, steps, returned, controls, answer,
    h("small", runLink(run_id, "Timeline")));
  // Claude's text beside its calls is a step. Its last text is the answer.
  const keep = (step) => step.kind !== "model" || (step.said.length > 0 && step.chose.length > 0);
  function show(run, events, complete) {
    drawSteps(steps, stepsOf(events, complete), keep);
    drawFiles(attached, run_id, events.filter((event) => event.type === "message"));
    drawFiles(returned, run_id, events.filter((event) => event.type !== "message"));
    if (article.run?.status !== run.status) {
      fill(answer, run.text && answerOf(run), run.error && problem(run.error),
        ["queued", "running"].includes(run.status) && h("p.muted.live", "Working…"));
    }
    article.run = run;
  }
  await load(controls, async () => {
    const { cards, draft, refresh, cancel } = await follow(run_id, signal, show, around);
    answer.before(draft);
    Object.assign(article, { refresh, cancel });
    return cards;
  });
  return article;
}

// The key's agents. The thread's own is there even if the list is not, so that a message never
// goes out with no agent unasked.
async function agentChoice(current, onchange) {
  const { data = [] } = await get("models").catch(() => ({}));
  const names = [...new Set([NO_AGENT, ...data.map((model) => model.id), current])];
  const option = (value) => h("option", { value, selected: value === current }, value === NO_AGENT ? "No agent" : value);
  return h("select", { ariaLabel: "Agent", hidden: names.length === 1, onchange }, names.map(option));
}

// What a new message does to the run that is first in the thread's queue.
function effectOn(run, user) {
  if (!run?.pending.length) return "";
  if (run.user !== user) return `A message now will wait until ${run.user ? `${run.user}'s` : "that"} run has ended.`;
  return `Sending a message declines ${count(run.pending.length, "waiting call")} and cancels that run.`;
}

export default async function chat({ id, signal }) {
  const [threads, turns] = [h("nav", { ariaLabel: "Threads" }), h(".turns")];
  const thread_id = id || `chat-${nonce()}`;
  const listThreads = () => pager(threads, "threads", (cursor) => threadLinks(id, cursor));
  const welcome = empty("Ask for something that a tool can do",
    "Claude searches the catalog, calls what it finds and remembers this thread. The calls are real.");
  const effect = h("p.warn.effect", { role: "status" });
  const cue = h("button.cue", { hidden: true, onclick: toEnd }, "New activity below");
  addEventListener("scroll", () => atEnd() && (cue.hidden = true), { signal });

  const unended = () => [...turns.children].filter(({ run }) => run && !hasEnded(run));
  // It has a place of its own beside the message, where no card can come to lie.
  const cancel = action("button", "Cancel run", async () => {
    await unended()[0]?.cancel();
    input.focus({ preventScroll: true });
  });
  // For the tools that act as the person who asks.
  const user = h("input", {
    ariaLabel: "User", placeholder: "As user (optional)", maxLength: 256,
    oninput() {
      renewKey();
      describe();
    },
  });

  function describe() {
    cancel.hidden = !unended().length;
    fill(effect, effectOn(unended()[0]?.run, user.value.trim() || null));
  }

  // Change the page. It stays at its end if the reader was there, unless that would move a card.
  function around(change) {
    const [wasAtEnd, card, height] = [atEnd(), turns.querySelector(".pending"), page.scrollHeight];
    change();
    describe();
    if (signal.aborted) return;
    if (wasAtEnd && !card?.isConnected) toEnd();
    else if (page.scrollHeight > height && !atEnd()) cue.hidden = false;
  }

  let cursor;
  async function unreadMessages() {
    const messages = [];
    let history;
    do {
      history = await get(path`threads/${thread_id}`, { cursor: history?.next_cursor ?? cursor });
      messages.push(...history.messages);
    } while (history.next_cursor);
    cursor = history.later_cursor;
    return messages;
  }
  const turnsOf = (messages) => Promise.all(messages.map((each) => turn(each, signal, around)));

  // Messages may come from another tab or program too. One read at a time keeps them in order.
  let reading = Promise.resolve();
  async function readNew() {
    const added = id ? await turnsOf(await unreadMessages()) : [];
    if (added.length) around(() => turns.append(...added));
  }
  const catchUp = () => (reading = reading.then(readNew, readNew));

  const earlier = id ? await unreadMessages() : [];
  const more = action("button.quiet", "Show earlier messages", showEarlier);
  async function showEarlier() {
    turns.prepend(...await turnsOf(earlier.splice(-TURNS_AT_ONCE)));
    more.hidden = !earlier.length;
    describe();
  }

  // Sending the same text again after a lost reply must not start a second run.
  let idempotency_key = nonce();
  const renewKey = () => (idempotency_key = nonce());
  const attachments = tray(renewKey);
  const picker = h("input", {
    type: "file", multiple: true, hidden: true,
    onchange() {
      attachments.add(picker.files);
      picker.value = "";
    },
  });
  const input = h("textarea", {
    rows: 2, autofocus: true, ariaLabel: "Message", placeholder: "Message Claude", value: drafts.get(id),
    oninput() {
      renewKey();
      drafts.set(id, input.value);
    },
    onpaste({ clipboardData }) {
      // Text that is copied from a document often comes with a picture of itself.
      if (!clipboardData.getData("text")) attachments.add(clipboardData.files);
    },
    onkeydown(event) {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      submit.click();
    },
  });
  const submit = action("button.primary", "Send", async () => {
    const [message, files, warned] = [input.value, attachments.files(), effect.textContent];
    if (!message.trim() && !files.length) return;
    checkSize(files);
    const body = {
      message, thread_id, idempotency_key, wait_seconds: 0, timezone: timezone(),
      user: user.value.trim() || null,
      agent: agent.value === NO_AGENT ? null : agent.value,
      attachments: await Promise.all(files.map(attachmentOf)),
    };
    await Promise.all([catchUp(), ...unended().map((each) => each.refresh())]);
    if (effect.textContent && effect.textContent !== warned) {
      throw new Error("A call has begun to wait, so the message was not sent. Look at it first.");
    }
    await send("POST", "runs", body);
    attachments.remove(files);
    if (input.value === message) input.value = "";
    drafts.set(id, "");
    if (signal.aborted) return;
    if (!id) {
      id = thread_id;
      history.replaceState(null, "", path`#/chat/${id}`);
      welcome.remove();
      listThreads();
    }
    drafts.set(id, input.value);
    await Promise.all([catchUp(), ...unended().map((each) => each.refresh())]);
    toEnd();
  });

  listThreads();
  await showEarlier();
  const agent = await agentChoice(turns.lastChild?.run?.agent ?? NO_AGENT, renewKey);
  const attach = h("button", { onclick: () => picker.click() }, "Attach");
  setTimeout(() => signal.aborted || toEnd());
  // A failure here is passed over. The next read, or sending, tries again.
  const timer = setInterval(() => {
    if (signal.aborted) clearInterval(timer);
    else if (!document.hidden) catchUp().catch(() => {});
  }, WAITING_MS);
  return h(".chat",
    h("aside", h("a.button", { href: "#/chat" }, "New thread"), threads),
    h(".thread", more, !id && welcome, turns,
      h(".composer", cue, effect, attachments.list, h(".ask", input, cancel, submit),
        h(".row.options", attach, picker, agent, user))));
}
