// Shows a message from a node, a branch, the flow or the user: its text, data and files, or the
// reason that it has none.

import { h } from "./dom.js";
import { STATUS_LABELS, langOf, placeAndHint, textView } from "./widgets.js";
import { hasEnded } from "./run.js";

export const sourceTextOf = ({ text, data, error, draft }) => text || data || error || draft || "";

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
    data && (text ? h("details", {}, h("summary", {}, "Data"), dataView(data)) : dataView(data)),
    !(error || text || draft || data || files.length) && h("p.quiet", {}, placeholder),
  );
}

function draftView(draft, message) {
  return [
    hasEnded(message) && h("p.quiet", {}, "It had written:"),
    textView(draft, "p.text.draft"),
  ];
}

function prose(text, markdown) {
  const views = markdown?.viewsOf(text);
  return views?.length ? h("div.prose", { lang: langOf(text) }, views) : textView(text);
}

export const dataView = (json) => textView(json, "pre.data");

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
