// One answer open large, or two side by side.

import { copyButton, inputView } from "./cards.js";
import { h } from "./dom.js";
import { icon, timeOf } from "./parts.js";
import { saidView } from "./message.js";

/** `answers` are all that can be chosen from. */
export function readerView(answers, run, desk) {
  const { reading, isPlain } = desk;
  const open = reading.map((key) => answers.find((each) => each.key === key)).filter(Boolean);
  const choose = (side) => (event) =>
    desk.read(Object.assign([...reading], { [side]: event.target.value }));
  const options = (side) =>
    answers.map(({ key, title }) =>
      h("option", { value: key, selected: key === reading[side] }, title),
    );
  const flip = { onclick: () => desk.read(reading, !isPlain), "aria-pressed": String(isPlain) };
  return [
    h(
      "header",
      {},
      h("select", { "aria-label": "Answer to read", onchange: choose(0) }, options(0)),
      h(
        "select",
        { "aria-label": "Compare with", onchange: choose(1) },
        h("option", { value: "", selected: !reading[1] }, reading[1] ? "Nothing" : "Compare with…"),
        options(1),
      ),
      h("button.plain", flip, "Plain text"),
      h("button", { onclick: (event) => event.target.closest("dialog").close() }, "Close"),
    ),
    h(
      "div.panes",
      {},
      open.map((said) => paneView(said, run, desk)),
    ),
  ];
}

function paneView(said, run, desk) {
  return h(
    "section.pane",
    { key: said.key, "aria-label": said.title, tabindex: 0, autofocus: true },
    h(
      "header",
      {},
      icon(said.status),
      h("h3.name", {}, said.title),
      "start" in said && h("span.time", {}, timeOf(said, run)),
      copyButton(said, desk),
    ),
    said.usage && h("p.used", {}, said.usage),
    inputView(said),
    saidView(said, desk.isPlain ? null : desk.markdown),
  );
}
