// The page's copy of the server's state, kept up to date by polling.

import * as api from "./api.js";
import { Run, hasEnded, isRunning } from "./run.js";

const RUNS_PER_PAGE = 50;
// These times are in milliseconds.
const POLL_INTERVAL = 400;
const FAST_POLL_INTERVAL = 100;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Names a run in the page's address, so that a refresh keeps it open and Back returns to it. */
function setAddress(id, method) {
  const hash = id ? `#${id}` : "";
  if (location.hash !== hash) window.history[method](null, "", location.pathname + hash);
}

export class Session {
  /**
   * The flow as it last loaded, and its `state`: "loading", "ready", "blocked", "broken" or
   * "offline". `blocked` has a problem for each blocked process, which may be on earlier code.
   */
  flow = { state: "loading", problems: [], blocked: [] };
  reloadedAt = null;
  /** The list of runs. `staleReason` is set while the list cannot be refreshed. */
  history = { runs: [] };
  run = null;

  #onChange;
  #notice = null;
  #lastSnapshot;
  #listLimit = RUNS_PER_PAGE;
  #opening; // The latest request to open a run. The reply to an earlier one is ignored.
  #sendingId; // The id of the message that holds back the next, until its run has opened.
  #awaitedId; // The id of the last message sent, until its run has opened.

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
    const flow = await api.getFlow().catch(() => ({ state: "offline", problems: [], blocked: [] }));
    // A run can block its process before that has replied. The run is then found in the list.
    if (flow.blocked.length > this.flow.blocked.length) this.#sendingId = null;
    if (this.flow.version && flow.version && flow.version !== this.flow.version) {
      this.reloadedAt = new Date();
    }
    this.flow = { ...this.flow, ...flow };
  }

  async #loadHistory() {
    try {
      const changes = await api.getRuns(this.#listLimit, this.history.stamp);
      this.history = { ...this.history, ...changes, staleReason: null };
    } catch (error) {
      this.history = { ...this.history, staleReason: this.#reasonFor(error) };
    }
    const sent = this.history.runs.find((run) => run.messageId === this.#awaitedId);
    if (sent && !this.isSending) await this.open(sent.id);
  }

  listMore() {
    this.#listLimit += RUNS_PER_PAGE;
    this.#loadHistory().then(this.#onChange);
  }

  /** Shows a run, or with no `id`, none. If it cannot be shown, the open run stays open. */
  async open(id) {
    const opening = (this.#opening = { id });
    this.#awaitedId = null;
    const update = id && (await api.getRunUpdate(id).catch((error) => ({ error })));
    if (opening !== this.#opening) return;
    if (update?.error) {
      this.#reportFailure("The run cannot be shown", update.error);
      if (update.error.code === 404) return setAddress(this.run?.id, "replaceState");
      setTimeout(() => opening === this.#opening && this.open(id), POLL_INTERVAL);
      return;
    }
    this.run = id ? new Run() : null;
    this.run?.applyUpdate(update);
    setAddress(id, "pushState");
    this.#onChange();
    if (id) this.#follow(this.run);
  }

  /** Polls a run until it ends or another is opened. */
  async #follow(run) {
    this.#loadHistory().then(this.#onChange);
    while (run === this.run && (run.status === "lost" || !hasEnded(run))) {
      await sleep(isRunning(run) ? FAST_POLL_INTERVAL : POLL_INTERVAL);
      const next = run.status === "lost" ? new Run() : run;
      const update = await api.getRunUpdate(run.id, next.cursor).catch((error) => ({ error }));
      if (run !== this.run) return;
      if (update.error?.code === 404) {
        this.run = null;
        this.#reportFailure("The run cannot be shown", update.error);
      } else if (update.error) {
        if (isRunning(run)) run.loseContact();
      } else {
        (this.run = run = next).applyUpdate(update);
        if (update.run) this.#loadHistory().then(this.#onChange);
      }
      if (update.error || update.run || update.events.length || isRunning(run)) this.#onChange();
    }
  }

  get isSending() {
    return Boolean(this.#sendingId);
  }

  /** Sends a message and opens its run. While one is being sent, a second Enter does nothing. */
  async send(parts, fields = {}) {
    if (this.isSending) return;
    const messageId = (this.#sendingId = this.#awaitedId = crypto.randomUUID());
    const isAwaited = () => this.#sendingId === messageId || this.#awaitedId === messageId;
    this.setNotice(null);
    try {
      const id = await api.send(parts, { ...fields, messageId });
      if (isAwaited()) await this.open(id);
    } catch (error) {
      if (isAwaited()) this.#reportFailure("Nothing was sent", error);
    } finally {
      if (this.#sendingId === messageId) this.#sendingId = null;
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

  async stopBlocked() {
    await api.stopBlocked().catch((error) => this.#reportFailure("Nothing was stopped", error));
  }

  get canSend() {
    return !this.isSending && this.flow.state !== "broken" && this.flow.state !== "offline";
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
