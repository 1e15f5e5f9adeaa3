import { get, getAll, path, send } from "../api.js";
import { follow } from "../follow.js";
import { drawSteps } from "../timeline.js";
import { action, empty, fill, h, load, problem, runLink, when } from "../ui.js";

const TURNS_AT_ONCE = 10;

const nonce = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
// Threads are listed by id, so a time that counts down puts the newest chats on the first page.
const newThreadId = () => `chat-${(1e13 - Date.now()).toString(36)}-${nonce().slice(-4)}`;

async function threadLinks(current) {
  const { threads } = await get("threads");
  threads.sort((a, b) => b.created_at - a.created_at);
  return threads.map(({ thread_id: id, created_at }) =>
    h("a", { href: path`#/chat/${id}`, ariaCurrent: id === current ? "page" : null },
      when(created_at), h("span.mono.muted.clip", id)));
}

// Change the page, and stay at its end if the reader was there.
function anchored(change) {
  const page = document.documentElement;
  const atEnd = page.scrollHeight - page.scrollTop - page.clientHeight < 80;
  change();
  if (atEnd) requestAnimationFrame(() => (page.scrollTop = page.scrollHeight));
}

async function turn({ run_id, message }, signal) {
  const [steps, answer, controls] = [h(".card.timeline"), h(".stack", { ariaLive: "polite" }), h("")];
  let status;
  const show = (run, events) => anchored(() => {
    drawSteps(steps, events, (step) => step.kind !== "model");
    if (status === run.status) return;
    status = run.status;
    fill(answer, run.text && h("p.prose", run.text), run.error && problem(run.error),
      ["queued", "running"].includes(status) && h("p.muted.live", "Working…"));
  });
  await load(controls, () => follow(run_id, signal, show));
  return h("article.stack", h("p.prose.said", message), steps, answer, controls,
    h("small", runLink(run_id, "Timeline")));
}

export default async function chat({ id, signal }) {
  const [threads, turns] = [h("nav", { ariaLabel: "Threads" }), h(".turns")];
  const thread_id = id || newThreadId();
  const earlier = id ? await getAll(path`threads/${id}`, "messages") : [];
  const welcome = empty("Ask for something that a tool can do",
    "Claude searches the catalog, calls what it finds and remembers this thread. The calls are real.");

  const more = action("button.quiet", "Show earlier messages", showEarlier);
  async function showEarlier() {
    turns.prepend(...await Promise.all(earlier.splice(-TURNS_AT_ONCE).map((m) => turn(m, signal))));
    more.hidden = !earlier.length;
  }

  // Sending the same text again after a lost reply must not start a second run.
  let idempotency_key = nonce();
  const input = h("textarea", {
    rows: 2, autofocus: true, ariaLabel: "Message", placeholder: "Message Claude",
    oninput: () => (idempotency_key = nonce()),
    onkeydown(event) {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      submit.click();
    },
  });
  const submit = action("button.primary", "Send", async () => {
    const message = input.value;
    if (!message.trim()) return;
    const body = { message, thread_id, wait_seconds: 0, idempotency_key };
    const run = await send("POST", "runs", body);
    if (signal.aborted) return;
    if (input.value === message) input.value = "";
    if (!id) {
      id = thread_id;
      history.replaceState(null, "", path`#/chat/${id}`);
      load(threads, () => threadLinks(id));
    }
    const added = await turn({ run_id: run.id, message }, signal);
    welcome.remove();
    anchored(() => turns.append(added));
  });

  load(threads, () => threadLinks(id));
  await showEarlier();
  setTimeout(() => signal.aborted || scrollTo(0, document.body.scrollHeight));
  return h(".chat",
    h("aside", h("a.button", { href: "#/chat" }, "New thread"), threads),
    h(".thread", more, !id && welcome, turns, h(".ask.composer", input, submit)));
}
