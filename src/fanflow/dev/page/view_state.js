// How the user is looking at the open run. Each run that is opened gets a clear desk.

import { Markdown } from "./markdown.js";
import { sourceTextOf } from "./message.js";

const COPIED_FOR = 1500; // Milliseconds.

export class Desk {
  showsAll = false;
  /** The keys of the one or two answers that are open large. */
  reading = [];
  isPlain = false;

  #changed;
  #copied = {};

  constructor(runId, changed) {
    this.runId = runId;
    this.markdown = new Markdown(changed);
    this.#changed = changed;
  }

  showAll() {
    this.showsAll = true;
    this.#changed();
  }

  read(keys, isPlain = this.isPlain) {
    [this.reading, this.isPlain] = [keys.filter(Boolean), isPlain];
    this.#changed();
  }

  async copy(said) {
    const writing = navigator.clipboard.writeText(sourceTextOf(said));
    const words = await writing.then(() => "Copied").catch(() => "Not allowed");
    this.#copied = { key: said.key, words, until: performance.now() + COPIED_FOR };
    this.#changed();
    setTimeout(this.#changed, COPIED_FOR);
  }

  copyWordsFor(said) {
    const { key, words, until } = this.#copied;
    return key === said.key && performance.now() < until ? words : "Copy";
  }
}
