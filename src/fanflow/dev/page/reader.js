// The dialog that shows one answer at full size, or two side by side.

import { copyButton, inputView } from "./cards.js";
import { h } from "./dom.js";
import { messageView } from "./message.js";
import { icon, timeOf } from "./widgets.js";

/** Returns the dialog's content. Of the `cards`, a hidden one is on offer only while it is open. */
export function readerView(cards, run, viewState) {
  const { openKeys, isPlain } = viewState;
  const answers = cards.filter(({ key, isHidden }) => !isHidden || openKeys.includes(key));
  const open = openKeys.map((key) => answers.find((each) => each.key === key)).filter(Boolean);
  const choose = (side) => (event) =>
    viewState.openInReader(Object.assign([...openKeys], { [side]: event.target.value }));
  const options = (side) =>
    answers.map(({ key, title }) =>
      h("option", { value: key, selected: key === openKeys[side] }, title),
    );
  const plainToggle = {
    onclick: () => viewState.openInReader(openKeys, !isPlain),
    "aria-pressed": String(isPlain),
  };
  return [
    h(
      "header",
      {},
      h("select", { "aria-label": "Answer to read", onchange: choose(0) }, options(0)),
      h(
        "select",
        { "aria-label": "Compare with", onchange: choose(1) },
        h(
          "option",
          { value: "", selected: !openKeys[1] },
          openKeys[1] ? "Nothing" : "Compare with…",
        ),
        options(1),
      ),
      h("button.plain", plainToggle, "Plain text"),
      h("button", { onclick: (event) => event.target.closest("dialog").close() }, "Close"),
    ),
    h(
      "div.panes",
      {},
      open.map((message) => paneView(message, run, viewState)),
    ),
  ];
}

function paneView(message, run, viewState) {
  return h(
    "section.pane",
    { key: message.key, "aria-label": message.title, tabindex: 0, autofocus: true },
    h(
      "header",
      {},
      icon(message.status),
      h("h3.name", {}, message.title),
      "start" in message && h("span.time", {}, timeOf(message, run)),
      copyButton(message, viewState),
    ),
    message.usage && h("p.used", {}, message.usage),
    inputView(message),
    messageView(message, viewState.isPlain ? null : viewState.markdown),
  );
}
