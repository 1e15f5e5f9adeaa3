import { follow } from "../follow.js";
import { drawSteps } from "../timeline.js";
import { badge, duration, facts, fill, h, number, problem, section, tokensIn, when } from "../ui.js";

export default async function run({ id, signal }) {
  const [top, steps, outcome] = [h(""), h(".card.timeline"), h("")];
  let shown;
  const controls = await follow(id, signal, (run, events) => {
    const state = `${run.status} ${events.length}`;
    if (shown === state) return;
    shown = state;
    const { usage } = run;
    const total = (type) => events.filter((event) => event.type === type).length;
    const cached = Math.round((100 * usage.cache_read_input_tokens) / (tokensIn(usage) || 1));
    fill(top,
      h(".row.muted", badge(run.status), h("span.mono", run.id),
        h("span.end", run.caller, run.user && ` for ${run.user}`, " · ", when(run.created_at))),
      h("h1.prose.message", events[0]?.text),
      facts({
        Time: duration((events.at(-1)?.at ?? run.created_at) - run.created_at),
        "Model calls": usage.model_calls,
        Searches: total("search") + total("prefetch"),
        "Tool calls": total("call"),
        "Tokens in": [number(tokensIn(usage)), cached > 0 && h("small.muted", ` ${cached}% cached`)],
        "Tokens out": number(usage.output_tokens),
      }));
    drawSteps(steps, events);
    fill(outcome, run.text && section("Answer", null, h("p.card.prose.answer", run.text)),
      run.error && problem(run.error));
  });
  return h(".stack", top, controls, section("Timeline", null, steps), outcome);
}
