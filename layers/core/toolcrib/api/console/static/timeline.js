// A run's events as steps, each with its place in time.

import { badge, count, duration, fill, h, json, jsonText, number, part, tokensIn, toolLink } from "./ui.js";

const LABELS = {
  model: "Claude", search: "Search", prefetch: "Prefetch", call: "Call", wait: "Wait",
  retry: "Retry", segment: "Summary", allowed: "Allowed", script: "Script",
};
// A wait for a person is drawn no longer than this, or it would flatten every other bar.
const WAIT_DRAWN_S = 1;

// Say how a wait ended, given the first event about its call that followed.
function waitOutcome(event, { tool, held }) {
  if (event.type !== "approval") return held ? `Nobody approved ${tool} in time` : `For the result of ${tool}`;
  const reason = event.text ? `: ${event.text}` : "";
  return `${event.approve ? "Approved" : "Declined"} by ${decider(event)}${reason}`;
}

// Only the key is known for sure. The user is whoever its holder says.
const decider = ({ by, user }) => (user ? `${by} on behalf of ${user}` : by);

// `complete` says that no more events will come.
export function stepsOf(events, complete) {
  const [steps, calls, waits] = [[], new Map(), new Map()];
  let model, last, x = 0;
  for (const event of events) {
    const gap = event.at - (last ?? event).at;
    x += waits.size ? Math.min(gap, WAIT_DRAWN_S) : gap;
    last = event;
    const now = { at: event.at, x };
    const begin = (kind, fields) => steps[steps.push({ kind, from: now, ...fields }) - 1];
    const [call, wait] = [calls.get(event.call_id), waits.get(event.call_id)];
    if (wait) {
      Object.assign(wait, { to: now, title: waitOutcome(event, call) });
      waits.delete(event.call_id);
    }
    switch (event.type) {
      case "model_call":
        if (model) model.to ??= now;
        model = begin("model", { said: [], chose: [] });
        break;
      case "usage":
        if (model) Object.assign(model, { to: now, usage: event.usage });
        break;
      case "text":
        model?.said.push(event.text);
        break;
      case "search": case "prefetch": case "call": {
        const { call_id: id, script_id: script, tool, input } = event;
        const kind = event.type === "call" && tool === "run_script" ? "script" : event.type;
        if (!script) model?.chose.push(kind);
        calls.set(id, begin(kind, { id, script, tool, input }));
        if (script) calls.get(script).calls = (calls.get(script).calls ?? 0) + 1;
        break;
      }
      case "waiting": {
        call.held = event.text === "approval";
        call.made = !call.held;
        const title = `For ${call.held ? "approval" : "the result"} of ${call.tool}`;
        waits.set(event.call_id, begin("wait", { title, script: call.script }));
        // The call comes after its wait.
        steps.push(...steps.splice(steps.indexOf(call), 1));
        break;
      }
      case "started":
        Object.assign(call, { from: now, held: false, started: true, made: true });
        break;
      case "found": case "result":
        if (call?.held || wait) call.from = now;
        if (call) Object.assign(call, { to: now, found: event.tools, result: event.text, failed: event.is_error });
        // One of toolcrib's own tools answers with no start.
        if (call && !event.is_error) call.made = true;
        break;
      case "allowed":
        begin("allowed", { to: now, title: `${event.tool} for the rest of the run, by ${decider(event)}` });
        break;
      case "retry":
        if (model) model.to ??= now;
        begin("retry", { to: now, title: event.text });
        break;
      case "segment":
        begin("segment", { to: now, title: "The thread so far was summarised" });
        break;
      case "ended":
        for (const [id, wait] of waits) wait.title = `The run ended while ${calls.get(id).tool} waited`;
        for (const step of steps.filter((each) => !each.to)) {
          // Ending a run does not stop a call that has left.
          if (step.started) step.outlasts = true;
          if (!step.started || complete) step.to = step.held ? step.from : now;
        }
        waits.clear();
    }
  }
  return { steps, length: x };
}

// Bring `list` up to date. Rows are kept, so that an open one stays open and keeps the focus.
// The steps of a script lie within its row, and are drawn only while that is open.
export function drawSteps(list, timeline, keep = () => true, script = null) {
  const { steps, length } = timeline;
  steps.filter((step) => (step.script ?? null) === script && keep(step)).forEach((step, place) => {
    const row = list.children[place]
      ?? list.appendChild(h("details", h("summary"), h(".stack"), h(".card.scroll.nested")));
    const [head, body, nested] = row.children;
    const state = JSON.stringify(step);
    if (row.state !== state) {
      row.state = state;
      row.className = `step ${step.kind}`;
      fill(head, summary(step));
      fill(body, details(step));
    }
    const share = (x) => `${(100 * x) / (length || 1)}%`;
    const { style } = row.querySelector(".bar");
    style.left = share(step.from.x);
    style.width = share((step.to?.x ?? length) - step.from.x);
    row.ontoggle = () => row.open && step.kind === "script" && drawSteps(nested, timeline, keep, step.id);
    row.ontoggle();
  });
}

function summary(step) {
  const { kind, from, to, usage } = step;
  const timed = to && to.at > from.at && !["prefetch", "retry", "segment"].includes(kind);
  return [
    h("span.kind", LABELS[kind]),
    h("span.what", h("span.clip", title(step)),
      step.found && badge(count(step.found.length, "tool"), step.found.length ? "plain" : "warn"),
      step.calls && badge(count(step.calls, "call")),
      kind === "call" ? outcome(step) : step.failed && badge("error", "bad")),
    h("span.tokens", usage && `${number(tokensIn(usage))} in · ${number(usage.output_tokens)} out`),
    h("span.track", h(`span.bar.${to ? "done" : step.held ? "held" : "live"}`)),
    h("span.took", timed ? duration(to.at - from.at) : !to && "…"),
  ];
}

function outcome({ made, held, to, failed, outlasts, result }) {
  if (!made && to) return badge("not made", failed && !held ? "bad" : "plain");
  if (held) return badge("not made yet");
  if (failed) return badge("error", "bad");
  if (!outlasts) return null;
  if (result !== undefined) return badge("went through", "warn");
  return badge(to ? "outcome unknown" : "still under way", "warn");
}

function title({ kind, title, tool, input, said, chose, to }) {
  if (title) return title;
  if (kind === "call") return [h("span.mono", tool), " ", h("span.mono.muted", jsonText(input))];
  if (kind === "script") return h("span.mono.muted", String(input.code));
  if (kind !== "model") return `“${input.query ?? input.pattern ?? ""}”`;
  if (said.length && chose.length) return said.join("\n\n");
  const calls = chose.filter((each) => each === "call").length;
  const did = [
    chose.includes("search") && "a search", chose.includes("script") && "a script", calls && count(calls, "call"),
  ].filter(Boolean);
  if (did.length) return h("span.muted", `Asks for ${did.join(" and ")}`);
  return h("span.muted", said.length ? "Answers" : to ? "No reply" : "Working");
}

function details({ kind, title, input, found, result, said, usage }) {
  return [
    title && h("p.prose", title),
    part("Text", said?.length > 0 && h("p.prose", said.join("\n\n"))),
    part("Tokens", usage && h("p", `${number(usage.input_tokens)} uncached, `,
      `${number(usage.cache_read_input_tokens)} read from the cache, `,
      `${number(usage.cache_creation_input_tokens)} written to it, ${number(usage.output_tokens)} out`)),
    kind === "script"
      ? part("Code", h("pre.scroll", { tabIndex: 0 }, String(input.code)))
      : part("Input", input && json(input)),
    part("Found", found?.length > 0 && h(".row", found.map(toolLink))),
    part("Result", result && h("pre.scroll", { tabIndex: 0 }, result)),
  ];
}
