// Files on their way to the API, and those that a run's events name.

import { path, request } from "./api.js";
import { action, fill, h, number, problem } from "./ui.js";

// A request holds 4 MB, and base64 adds a third.
const MAX_BYTES = 2_900_000;
const IMAGES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

export function checkSize(files) {
  const bytes = files.reduce((sum, file) => sum + file.size, 0);
  if (bytes <= MAX_BYTES) return;
  const names = files.map((file) => file.name).join(", ");
  throw new Error(`Too large: ${names}. That is ${number(bytes)} bytes, and the limit is ${number(MAX_BYTES)}.`);
}

function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${blob.name ?? "The file"} could not be read. Choose it again.`));
    reader.readAsDataURL(blob);
  });
}

export const base64Of = async (file) => (await dataUrl(file)).split(",").at(-1);

export async function attachmentOf(file) {
  // Browsers call a CSV file a spreadsheet, and give code no type. The server checks the bytes.
  const media_type = [...IMAGES, "application/pdf"].includes(file.type) ? file.type : "text/plain";
  return { name: file.name, media_type, data: await base64Of(file) };
}

// The files for the next message. `list` is the element that shows them.
export function tray(changed) {
  const [list, chosen] = [h(".row.tray"), new Set()];
  function draw() {
    const chip = (file) =>
      h("button", { ariaLabel: `Remove ${file.name}`, onclick: () => remove([file]) }, h("span.clip", file.name), "×");
    fill(list, [...chosen].map(chip));
    changed();
  }
  function add(files) {
    for (const file of files) chosen.add(file);
    draw();
  }
  function remove(files) {
    for (const file of files) chosen.delete(file);
    draw();
  }
  return { list, files: () => [...chosen], add, remove };
}

// Add to `list` the files of those `events` that it does not have yet.
export function drawFiles(list, runId, events) {
  const files = events.flatMap((event) => event.files ?? []);
  list.append(...files.slice(list.children.length).map((file) => figureOf(runId, file)));
}

function figureOf(runId, { id, name, media_type, size_bytes }) {
  // A link could not send the key.
  const read = async () => (await request("GET", path`runs/${runId}/files/${id}`)).blob();
  const download = action("button", h("span.clip", name), async () => {
    // With this type, no browser opens it as a page of the console's origin.
    const href = URL.createObjectURL(new Blob([await read()], { type: "application/octet-stream" }));
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  download.title = `Download ${number(size_bytes)} bytes`;
  if (!IMAGES.includes(media_type)) return h("figure", download);

  // The frame has its size from the start, so that no card moves when the image arrives.
  const frame = h(".frame");
  const watcher = new IntersectionObserver(async (entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    watcher.disconnect();
    const image = (src) => h("img", { src, alt: name });
    fill(frame, await read().then(dataUrl).then(image, (error) => problem(error.message)));
  });
  watcher.observe(frame);
  return h("figure", frame, download);
}
