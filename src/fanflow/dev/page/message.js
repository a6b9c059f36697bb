// Shows a message from a node, a branch, the flow or the user: its text, data and files, or the
// reason that it has none.

import { h } from "./dom.js";
import { STATUS_LABELS, langOf, placeAndHint, textView } from "./widgets.js";
import { hasEnded } from "./run.js";

const DRAFT_LABEL = "It had written:";

/** Returns the text to copy for a message. That of a failure has its error, and any draft. */
export function sourceTextOf({ text, data, error, draft }) {
  if (error && draft) return `${error}\n\n${DRAFT_LABEL}\n${draft}`;
  return text || data || error || draft || "";
}

/** Returns the view of a message. Without `markdown`, its text is shown unformatted. */
export function messageView(message, markdown) {
  const { status, text, data, files = [], error } = message;
  const draft = status !== "ok" && message.draft;
  const placeholder =
    message.silence ?? (status === "ok" ? "It gave no answer." : STATUS_LABELS[status]);
  return h(
    "div.said",
    { "data-status": status },
    error && textView(error, "p.text.error"),
    placeAndHint(message),
    text ? prose(text, markdown) : draft && draftView(draft, message),
    filesView(files),
    text ? foldedData(message, "Data") : dataView(message),
    !(error || text || draft || data || files.length) && h("p.quiet", {}, placeholder),
  );
}

function draftView(draft, message) {
  return [
    hasEnded(message) && h("p.quiet", {}, DRAFT_LABEL),
    textView(draft, "p.text.draft"),
  ];
}

function prose(text, markdown) {
  const views = markdown?.viewsOf(text);
  return views?.length ? h("div.prose", { lang: langOf(text) }, views) : textView(text);
}

export function foldedData(message, label) {
  return message.data && h("details", {}, h("summary", {}, label), dataView(message));
}

function dataView({ data, dataFiles }) {
  return data && [filesView(dataFiles, "Files in the data"), textView(data, "pre.data")];
}

export function filesView(files, label = "Files") {
  return files.length > 0 && h("ul.files", { "aria-label": label }, files.map(fileView));
}

function fileView({ name, href, size, isPicture }) {
  const content = [isPicture && h("img", { src: href, alt: "" }), name];
  return h(
    "li",
    {},
    href ? h("a", { href, title: href, target: "_blank", rel: "noreferrer" }, content) : name,
    size && h("span.time", {}, size),
  );
}
