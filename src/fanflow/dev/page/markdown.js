// A cache of Markdown that the server has converted to views. Until then, a text is shown as is.

import { getMarkdown } from "./api.js";

export class Markdown {
  #views = new Map();
  #pending = [];
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  viewsOf(text) {
    if (!this.#views.has(text)) {
      this.#views.set(text, null);
      if (this.#pending.push(text) === 1) queueMicrotask(() => this.#fetch());
    }
    return this.#views.get(text);
  }

  async #fetch() {
    const texts = this.#pending.splice(0);
    const views = await getMarkdown(texts).catch(() => []);
    texts.forEach((text, index) => this.#views.set(text, views[index]));
    this.#onChange();
  }
}
