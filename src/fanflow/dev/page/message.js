// What a node, a branch, the flow or its user said: text, data and files, or why there are none.

import { h } from "./dom.js";
import { WORDS, advice, langOf, textView } from "./parts.js";
import { hasEnded } from "./run.js";

export const sourceTextOf = ({ text, data, error, draft }) => text || data || error || draft || "";

/** With no `markdown`, the text is shown as it was written. */
export function saidView(said, markdown) {
  const { status, text, data, files = [], error } = said;
  const draft = status !== "ok" && said.draft;
  const silence = said.silence ?? (status === "ok" ? "It gave no answer." : WORDS[status]);
  return h(
    "div.said",
    { "data-status": status },
    error && textView(error, "p.text.error"),
    advice(said),
    text ? prose(text, markdown) : draft && draftView(draft, said),
    filesView(files),
    data && (text ? h("details", {}, h("summary", {}, "Data"), dataView(data)) : dataView(data)),
    !(error || text || draft || data || files.length) && h("p.quiet", {}, silence),
  );
}

function draftView(draft, said) {
  return [hasEnded(said) && h("p.quiet", {}, "It had written:"), textView(draft, "p.text.draft")];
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
  const face = [isPicture && h("img", { src: href, alt: "" }), name];
  return h(
    "li",
    {},
    href ? h("a", { href, title: href, target: "_blank", rel: "noreferrer" }, face) : name,
    size && h("span.time", {}, size),
  );
}
