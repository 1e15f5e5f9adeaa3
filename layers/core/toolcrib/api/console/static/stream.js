// A run's server-sent events. EventSource cannot send the key, so they are read with fetch.

import { path, request } from "./api.js";

const RETRY_MS = 500;

// Calls `hear(events)` with each batch after `cursor`, until the run settles or `signal` aborts.
// A stream that ends before then is resumed. Behind a gateway that buffers, every one does.
export async function stream(id, cursor, signal, hear) {
  while (!signal.aborted) {
    const began = cursor;
    try {
      const route = path`runs/${id}/events?cursor=${cursor}`;
      const response = await request("GET", route, { accept: "text/event-stream", signal });
      for await (const events of batchesOf(response.body)) {
        if (signal.aborted) return;
        hear(events);
        if (events.at(-1).type === "settled") return;
        cursor = events.at(-1).cursor;
      }
    } catch {
      // The run is polled as well, and polling reports trouble that lasts.
    }
    if (cursor === began) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

// The server writes each event as one line of JSON. A line that a drop has cut short is never read.
async function* batchesOf(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    const data = lines.filter((line) => line.startsWith("data:"));
    if (data.length) yield data.map((line) => JSON.parse(line.slice("data:".length)));
  }
}
