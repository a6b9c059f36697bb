// The user's display choices for the open run. They are reset when another run is opened.

import { Markdown } from "./markdown.js";
import { sourceTextOf } from "./message.js";

const COPY_FEEDBACK_TIME = 1500; // Milliseconds.

export class ViewState {
  showsAll = false;
  /** The keys of the one or two answers that are open in the reader dialog. */
  openKeys = [];
  isPlain = false;

  #onChange;
  #copied = {};

  constructor(runId, onChange) {
    this.runId = runId;
    this.markdown = new Markdown(onChange);
    this.#onChange = onChange;
  }

  showAll() {
    this.showsAll = true;
    this.#onChange();
  }

  openInReader(keys, isPlain = this.isPlain) {
    [this.openKeys, this.isPlain] = [keys.filter(Boolean), isPlain];
    this.#onChange();
  }

  async copy(message) {
    const writing = navigator.clipboard.writeText(sourceTextOf(message));
    const label = await writing.then(() => "Copied").catch(() => "Not allowed");
    this.#copied = { key: message.key, label, until: performance.now() + COPY_FEEDBACK_TIME };
    this.#onChange();
    setTimeout(this.#onChange, COPY_FEEDBACK_TIME);
  }

  copyLabelFor(message) {
    const { key, label, until } = this.#copied;
    return key === message.key && performance.now() < until ? label : "Copy";
  }
}
