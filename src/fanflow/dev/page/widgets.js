// Small pieces that several views use.

import { h } from "./dom.js";

export const STATUS_LABELS = {
  running: "Running",
  paused: "Waiting for an answer",
  stopping: "Stopping",
  ok: "Done",
  warning: "Done, with warnings",
  failed: "Failed",
  timeout: "Timed out",
  cancelled: "Cancelled",
  skipped: "Skipped",
  lost: "Contact lost",
};

const GLYPHS = {
  running: "M8 2.5a5.5 5.5 0 0 1 5.5 5.5",
  paused: "M6.3 5.5v5M9.7 5.5v5",
  stopping: "M5.2 8h5.6",
  warning: "M8 4.6v4M8 11.3v.1",
  lost: "M6.2 6.2a1.8 1.8 0 1 1 1.8 2v.6M8 11.5v.1",
  ok: "M5 8.2l2.1 2.1L11 6",
  failed: "M5.7 5.7l4.6 4.6m0-4.6l-4.6 4.6",
  timeout: "M8 4.7V8l2.2 1.6",
  cancelled: "M5.2 8h5.6",
  skipped: "M6.5 5.3L9.6 8l-3.1 2.7",
};

/** Returns a status icon. Statuses differ in shape as well as in colour. */
export function icon(status, position) {
  const frame = { viewBox: "0 0 16 16", width: 16, height: 16, ...position };
  return h(
    "svg.icon",
    {
      ...frame,
      "data-status": status,
      role: "img",
      "aria-label": STATUS_LABELS[status] ?? "Not run",
    },
    h("circle", { cx: 8, cy: 8, r: status && status !== "running" ? 7.5 : 5.5 }),
    h("path", { d: GLYPHS[status] }),
  );
}

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

export const secondsOf = (span, run) => (span.end ?? run.elapsed) - span.start;
export const timeOf = (span, run) => (span.isUntimed ? "" : duration(secondsOf(span, run)));

export function placeAndHint({ at, hint }) {
  return [at && h("p.place", {}, at), hint && h("p.hint", {}, h("b", {}, "Help: "), hint)];
}

/** Returns the view of an error or a warning. `action` is a button that deals with it. */
export function problemView(problem, action) {
  const { severity, code, message, at, hint, excerpt = [], isEdited } = problem;
  const lines = excerpt.map(([number, line]) =>
    h(at.endsWith(`:${number}`) ? "mark" : "span", { "data-line": number }, line),
  );
  return h(
    "article.problem",
    { "data-status": severity === "warning" ? "warning" : "failed" },
    h("p.text", {}, code && h("code", {}, code), message),
    placeAndHint({ at: isEdited ? `${at}, before that file was last edited` : at }),
    lines.length > 0 && h("pre.excerpt", { tabindex: 0 }, lines),
    placeAndHint({ hint }),
    action,
  );
}

/** Returns "ko" for Korean text, whose words browsers would otherwise break in the middle. */
export const langOf = (text) => (/\p{Script=Hangul}/u.test(text) ? "ko" : null);

export const textView = (text, selector = "p.text") => h(selector, { lang: langOf(text) }, text);

/**
 * Returns a keydown handler that calls `send` on Enter. Shift+Enter starts a new line, and a held
 * key counts once.
 */
export const onEnter = (send) => (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!event.repeat) send(event);
};
