// The page's copy of the server's state, kept up to date by polling.

import * as api from "./api.js";
import { Run, hasEnded, isRunning } from "./run.js";

const RUNS_PER_PAGE = 50;
// These three times are in milliseconds.
const POLL_INTERVAL = 400;
const FAST_POLL_INTERVAL = 100;
const STALL_TIMEOUT = 2000;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class Session {
  /** The flow as it last loaded, and its `state`: "loading", "ready", "broken" or "offline". */
  flow = { state: "loading", problems: [] };
  reloadedAt = null;
  /** The list of runs. `staleReason` is set while the list cannot be refreshed. */
  history = { runs: [] };
  run = null;
  isSending = false;
  /** Whether the flow's process is slow to answer the page's requests. */
  isStalled = false;

  #onChange;
  #notice = null;
  #lastSnapshot;
  #listLimit = RUNS_PER_PAGE;
  #subscription; // Identifies the loop that polls the open run. Replacing it stops that loop.

  constructor(onChange) {
    this.#onChange = onChange;
    this.#poll(() => this.#loadFlow());
    this.#poll(() => this.#loadHistory());
  }

  /** Runs `job` repeatedly. A large run is slow to draw, so only real changes trigger a redraw. */
  async #poll(job) {
    const snapshot = () => JSON.stringify([this.flow, this.history]);
    for (;;) {
      await job();
      if (this.#lastSnapshot !== snapshot()) this.#onChange();
      this.#lastSnapshot = snapshot();
      await sleep(POLL_INTERVAL);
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
    const stallTimer = isReady() && setTimeout(() => this.#setStalled(isReady()), STALL_TIMEOUT);
    try {
      const changes = await api.getRuns(this.#listLimit, this.history.stamp);
      this.history = { ...this.history, ...changes, staleReason: null };
    } catch (error) {
      this.history = { ...this.history, staleReason: this.#reasonFor(error) };
    }
    clearTimeout(stallTimer);
    if (this.isStalled) this.#setStalled(false);
  }

  #setStalled(isStalled) {
    this.isStalled = isStalled;
    this.#onChange();
  }

  listMore() {
    this.#listLimit += RUNS_PER_PAGE;
    this.#loadHistory().then(this.#onChange);
  }

  /** Shows a run, and polls it until it ends or another is opened. */
  async open(id) {
    const subscription = (this.#subscription = { id });
    await this.#refreshRun(subscription);
    this.#pollRun(subscription);
  }

  async #pollRun(subscription) {
    while (subscription === this.#subscription && !subscription.isOver) {
      await sleep(this.run && isRunning(this.run) ? FAST_POLL_INTERVAL : POLL_INTERVAL);
      if (subscription === this.#subscription) await this.#refreshRun(subscription);
    }
  }

  async #refreshRun(subscription) {
    const isOpen = this.run?.id === subscription.id;
    const run = isOpen && this.run.status !== "lost" ? this.run : new Run();
    const update = await api
      .getRunUpdate(subscription.id, run.cursor)
      .catch((error) => ({ error }));
    if (subscription !== this.#subscription) return;
    if (update.error) {
      subscription.isOver = update.error.code === 404;
      if (isOpen && subscription.isOver) this.run = null;
      else if (isOpen && isRunning(this.run)) this.run.loseContact();
      if (!isOpen || subscription.isOver) {
        this.#reportFailure("The run cannot be shown", update.error);
      }
    } else {
      run.applyUpdate(update);
      this.run = run;
      subscription.isOver = hasEnded(run);
      if (!isOpen) window.history.replaceState(null, "", `#${run.id}`);
      if (update.run) this.#loadHistory().then(this.#onChange);
    }
    if (update.error || update.run || update.events.length || isRunning(run)) this.#onChange();
  }

  /** Sends a message and opens its run. While one is being sent, a second Enter does nothing. */
  async send(parts, fields = {}) {
    if (this.isSending) return;
    this.isSending = true;
    this.setNotice(null);
    try {
      await this.open(await api.send(parts, fields));
    } catch (error) {
      this.#reportFailure("Nothing was sent", error);
    } finally {
      this.isSending = false;
      this.#onChange();
    }
  }

  /** Answers a paused run. The question's id is sent too, so the answer cannot apply to another. */
  answer(question, text) {
    const metadata = { "fanflow.inReplyTo": question.id };
    return this.send([{ text }], { taskId: this.run.id, metadata });
  }

  async cancel() {
    this.setNotice(null);
    await api
      .cancel(this.run.id)
      .catch((error) => this.#reportFailure("The run was not cancelled", error));
  }

  get canSend() {
    return !this.isSending && (this.flow.state === "ready" || this.flow.state === "loading");
  }

  /** The unfinished run in the open conversation, which a follow-up would wait for or cancel. */
  get unfinishedTurn() {
    const { id, conversation } = this.run;
    const turns = [this.run, ...this.history.runs.filter((run) => run.id !== id)];
    return turns.find((run) => run.conversation === conversation && !hasEnded(run));
  }

  /** The notice that says why the user's last action failed: its `text`, and any `choices`. */
  get notice() {
    if (this.#notice?.isCurrent && !this.#notice.isCurrent()) this.#notice = null;
    return this.#notice;
  }

  /** Shows a notice, or clears it. A notice with `isCurrent` disappears once that returns false. */
  setNotice(notice) {
    this.#notice = notice;
    this.#onChange();
  }

  #reportFailure(outcome, error) {
    const clearsOnReload = !(error instanceof api.ServerError) || this.flow.state === "broken";
    const { version } = this.flow;
    const isCurrent = () =>
      !clearsOnReload || this.flow.state !== "ready" || this.flow.version === version;
    this.setNotice({ text: `${outcome}: ${this.#reasonFor(error)}.`, isCurrent });
  }

  /** Describes an error briefly. A broken flow's problems are already shown on the page. */
  #reasonFor(error) {
    if (!(error instanceof api.ServerError)) return "flow dev is not running";
    const isBroken = error.code === 503 && this.flow.state === "broken";
    return isBroken ? "the flow cannot be loaded" : error.message;
  }
}
