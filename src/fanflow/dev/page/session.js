// What the page knows, kept up to date with the server.

import * as api from "./api.js";
import { Run, hasEnded, isRunning } from "./run.js";

const RUNS_A_PAGE = 50;
// In milliseconds.
const PAUSE = 400;
const SHORT_PAUSE = 100;
const PATIENCE = 2000;

const sleep = (pause) => new Promise((wake) => setTimeout(wake, pause));

export class Session {
  /** Its `state` is "loading", "ready", "broken" or "offline". The rest is as it last loaded. */
  flow = { state: "loading", problems: [] };
  reloadedAt = null;
  /** Its `trouble` is why it may be out of date. */
  history = { runs: [] };
  run = null;
  isSending = false;
  /** Whether the flow's process is keeping the page waiting. */
  isStalled = false;

  #changed;
  #notice = null;
  #standing;
  #listed = RUNS_A_PAGE;
  #following; // Told apart by identity from any earlier one, which then stops.

  constructor(changed) {
    this.#changed = changed;
    this.#repeat(() => this.#loadFlow());
    this.#repeat(() => this.#loadHistory());
  }

  /** A large run is slow to draw, so nothing is said to have changed unless it has. */
  async #repeat(job) {
    const standing = () => JSON.stringify([this.flow, this.history]);
    for (;;) {
      await job();
      if (this.#standing !== standing()) this.#changed();
      this.#standing = standing();
      await sleep(PAUSE);
    }
  }

  async #loadFlow() {
    const flow = await api.getFlow().catch(() => ({ state: "offline", problems: [] }));
    if (this.flow.version && flow.version && flow.version !== this.flow.version) {
      this.reloadedAt = new Date();
    }
    this.flow = { ...this.flow, ...flow };
  }

  async #loadHistory() {
    const isReady = () => this.flow.state === "ready";
    const alarm = isReady() && setTimeout(() => this.#stall(isReady()), PATIENCE);
    try {
      const changes = await api.getRuns(this.#listed, this.history.stamp);
      this.history = { ...this.history, ...changes, trouble: null };
    } catch (error) {
      this.history = { ...this.history, trouble: this.#reasonFor(error) };
    }
    clearTimeout(alarm);
    if (this.isStalled) this.#stall(false);
  }

  #stall(isStalled) {
    this.isStalled = isStalled;
    this.#changed();
  }

  listMore() {
    this.#listed += RUNS_A_PAGE;
    this.#loadHistory().then(this.#changed);
  }

  /** Show a run, and follow it until it ends or another is opened. */
  async open(id) {
    const following = (this.#following = { id });
    await this.#catchUp(following);
    this.#follow(following);
  }

  async #follow(following) {
    while (following === this.#following && !following.isOver) {
      await sleep(this.run && isRunning(this.run) ? SHORT_PAUSE : PAUSE);
      if (following === this.#following) await this.#catchUp(following);
    }
  }

  async #catchUp(following) {
    const isOpen = this.run?.id === following.id;
    const run = isOpen && this.run.status !== "lost" ? this.run : new Run();
    const news = await api.getNews(following.id, run.known).catch((error) => ({ error }));
    if (following !== this.#following) return;
    if (news.error) {
      following.isOver = news.error.code === 404;
      if (isOpen && following.isOver) this.run = null;
      else if (isOpen && isRunning(this.run)) this.run.loseContact();
      if (!isOpen || following.isOver) this.#refuse("The run cannot be shown", news.error);
    } else {
      run.take(news);
      this.run = run;
      following.isOver = hasEnded(run);
      if (!isOpen) window.history.replaceState(null, "", `#${run.id}`);
      if (news.run) this.#loadHistory().then(this.#changed);
    }
    if (news.error || news.run || news.events.length || isRunning(run)) this.#changed();
  }

  /** One message at a time, so that a second Enter sends nothing. */
  async send(parts, fields = {}) {
    if (this.isSending) return;
    this.isSending = true;
    this.tell(null);
    try {
      await this.open(await api.send(parts, fields));
    } catch (error) {
      this.#refuse("Nothing was sent", error);
    } finally {
      this.isSending = false;
      this.#changed();
    }
  }

  /** It names the question, so the server gives it to no other. */
  answer(question, text) {
    const metadata = { "fanflow.inReplyTo": question.id };
    return this.send([{ text }], { taskId: this.run.id, metadata });
  }

  async cancel() {
    this.tell(null);
    await api.cancel(this.run.id).catch((error) => this.#refuse("It was not cancelled", error));
  }

  get canSend() {
    return !this.isSending && (this.flow.state === "ready" || this.flow.state === "loading");
  }

  /** The run of the open conversation that a follow-up would wait for, or cancel. */
  get unfinishedTurn() {
    const { id, conversation } = this.run;
    const turns = [this.run, ...this.history.runs.filter((run) => run.id !== id)];
    return turns.find((run) => run.conversation === conversation && !hasEnded(run));
  }

  /** Why the user's last action came to nothing: `words`, and any `choices` that are left. */
  get notice() {
    if (this.#notice?.holds && !this.#notice.holds()) this.#notice = null;
    return this.#notice;
  }

  /** With a function `holds`, the notice goes once that is false. */
  tell(notice) {
    this.#notice = notice;
    this.#changed();
  }

  #refuse(outcome, error) {
    const isUntilReady = !(error instanceof api.Refusal) || this.flow.state === "broken";
    const { version } = this.flow;
    const holds = () =>
      !isUntilReady || this.flow.state !== "ready" || this.flow.version === version;
    this.tell({ words: `${outcome}: ${this.#reasonFor(error)}.`, holds });
  }

  /** The problems of a broken flow are on the page already. */
  #reasonFor(error) {
    if (!(error instanceof api.Refusal)) return "flow dev is not running";
    const isBroken = error.code === 503 && this.flow.state === "broken";
    return isBroken ? "the flow cannot be loaded" : error.message;
  }
}
