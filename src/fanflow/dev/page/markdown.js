// Markdown, which the server turns into views. Until it has, a text is shown as it is.

import { getMarkdown } from "./api.js";

export class Markdown {
  #views = new Map();
  #wanted = [];
  #changed;

  constructor(changed) {
    this.#changed = changed;
  }

  viewsOf(text) {
    if (!this.#views.has(text)) {
      this.#views.set(text, null);
      if (this.#wanted.push(text) === 1) queueMicrotask(() => this.#fetch());
    }
    return this.#views.get(text);
  }

  async #fetch() {
    const texts = this.#wanted.splice(0);
    const views = await getMarkdown(texts).catch(() => []);
    texts.forEach((text, index) => this.#views.set(text, views[index]));
    this.#changed();
  }
}
