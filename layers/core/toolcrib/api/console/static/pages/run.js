import { drawFiles } from "../files.js";
import { follow, hasEnded } from "../follow.js";
import { answerOf } from "../markdown.js";
import { drawSteps, stepsOf } from "../timeline.js";
import {
  action, badge, duration, facts, fill, h, number, problem, section, tokensIn, when,
} from "../ui.js";

const besides = (value, remark) => value > 0 && h("small.muted", ` (${number(value)}${remark})`);

function totals(run, events, steps) {
  const { usage } = run;
  const of = (...kinds) => steps.filter((step) => kinds.includes(step.kind));
  const unanswered = of("model").filter((step) => step.to && !step.said.length && !step.chose.length);
  const made = of("call").filter((step) => step.made).length;
  const cached = Math.round((100 * usage.cache_read_input_tokens) / (tokensIn(usage) || 1));
  return facts({
    Time: duration((events.at(-1)?.at ?? run.created_at) - run.created_at),
    "Model calls": [of("model").length, besides(unanswered.length, " with no reply")],
    Searches: of("search", "prefetch").length,
    "Tool calls": [number(made), besides(of("call").length - made, " not made")],
    "Tokens in": [number(tokensIn(usage)), besides(cached, "% cached")],
    "Tokens out": number(usage.output_tokens),
  });
}

export default async function run({ id, signal }) {
  const [status, top, steps, outcome] = [h(".row.muted"), h(".stack"), h(".card.timeline"), h("")];
  const files = h(".files");
  // It has a place of its own at the top, where no card can come to lie.
  const cancel = action("button", "Cancel run", () => followed.cancel());
  const followed = await follow(id, signal, (run, events, complete) => {
    const timeline = stepsOf(events, complete);
    cancel.hidden = hasEnded(run);
    fill(status, badge(run.status), h("span.mono", run.id),
      h("span.end", run.caller, run.user && ` for ${run.user}`, run.agent && ` · ${run.agent}`, " · ", when(run.created_at)));
    fill(top, h("h1.prose.message", events[0]?.text), run.error && problem(run.error),
      totals(run, events, timeline.steps));
    drawSteps(steps, timeline);
    drawFiles(files, id, events);
    const heading = run.status === "completed" ? "Answer" : "What was done";
    fill(outcome, run.text && section(heading, null, h(".card.answer", answerOf(run))));
  });
  return h(".stack", h(".row.status", status, cancel), top, followed.cards,
    section("Timeline", null, steps), files, followed.draft, outcome);
}
