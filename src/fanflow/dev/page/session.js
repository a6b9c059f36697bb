// What the page knows, kept up to date with the server.

import * as api from "./api.js";
import { Run, hasEnded } from "./run.js";

export class Session {
  /** The project's `card` and `graph` as they last loaded, and its `problems` now. */
  flow = { problems: [] };
  /** One of "loading", "ready", "broken" and "offline". */
  server = "loading";
  reloadedAt = null;
  history = {};
  run = null;
  /** Why the user's last action came to nothing. */
  trouble = null;

  #changed;
  #stream = null; // The AbortController of the stream that is being read.
  #newest; // The task that changed last, as it was when the history was fetched.

  constructor(changed) {
    this.#changed = changed;
  }

  /** Notice reloads, and runs that others start, answer or cancel. */
  async poll() {
    try {
      await this.#loadFlow();
      if (this.server === "ready") {
        await this.#loadHistory();
        this.#rejoin();
      }
    } catch (error) {
      if (!(error instanceof api.Refusal)) this.server = "offline";
    }
    this.#changed();
  }

  async #loadFlow() {
    const flow = await api.getFlow();
    if (this.flow.version && flow.version !== this.flow.version) {
      this.reloadedAt = new Date();
      this.trouble = null;
    }
    this.flow = { ...this.flow, ...flow };
    this.server = flow.graph ? "ready" : "broken";
  }

  async #loadHistory() {
    const newest = JSON.stringify((await api.listTasks(1)).tasks?.[0]?.status);
    if (newest !== this.#newest) this.history = await api.listTasks();
    this.#newest = newest;
  }

  /** A run that goes on may have lost its stream, or have been answered or cancelled elsewhere. */
  #rejoin() {
    if (!this.run || hasEnded(this.run) || this.#stream) return;
    this.#follow((signal) => this.#catchUp(this.run.task.id, signal)).catch(() => {});
  }

  open(id) {
    return this.#act(() => this.#follow((signal) => this.#catchUp(id, signal)));
  }

  /** `ids` has a `contextId` to follow up, or a `taskId` to answer a question. */
  send(text, ids) {
    return this.#act(() => this.#follow((signal) => api.send(text, ids, signal)));
  }

  cancel() {
    return this.#act(async () => {
      await api.cancelTask(this.run.task.id);
      this.#rejoin();
    });
  }

  /** Only a refusal is shown here: that the server is gone, the next poll will say. */
  async #act(action) {
    this.trouble = null;
    try {
      await action();
    } catch (error) {
      if (error instanceof api.Refusal) this.trouble = error.message;
    }
    this.#changed();
  }

  /** Read the stream that `begin` gives, in place of any other. */
  async #follow(begin) {
    this.#stream?.abort();
    const stream = (this.#stream = new AbortController());
    try {
      for await (const news of await begin(stream.signal)) {
        if (news.task && news.task.id !== this.run?.task.id) this.#show(new Run(news.task));
        else this.run.apply(news);
        this.#changed();
      }
    } finally {
      if (this.#stream === stream) this.#stream = null;
    }
  }

  /** Show a run as it is stored, and give the stream of what is still to come. */
  async #catchUp(id, signal) {
    const task = await api.getTask(id); // First: by the time it has ended, its events are stored.
    const events = await api.getEvents(id);
    signal.throwIfAborted();
    if (this.run?.task.id === id) this.run.catchUp(task, events);
    else this.#show(new Run(task, events));
    this.#changed();
    return this.run.status === "running" ? api.subscribe(id, signal) : [];
  }

  #show(run) {
    this.run = run;
    window.history.replaceState(null, "", `#${run.task.id}`);
  }
}
