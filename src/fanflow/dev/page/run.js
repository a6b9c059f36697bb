// The state of one run, and of each of its nodes and branches, built from the run's events.

export class Run {
  /**
   * One span for each time that a node ran: `{ node, name, status, start, end, stage }` and its
   * output.
   */
  spans = [];
  /**
   * The run's stages in order. A fan-out has `branches`, by source. Any other stage has `steps`.
   */
  stages = [];
  /** The text of the answer that has been streamed so far. */
  streamed = "";
  /** Whether durations are unknown, because a node was still running when the events stopped. */
  isUntimed = false;
  /** Sent with each request for updates, so that the server returns only what is new. */
  cursor = {};

  #latest = new Map(); // The latest span of each name.
  #origin; // The run's start time, shifted forward by each wait for a person's answer.
  #lastTime = 0;
  #lastLeg; // The `leg` of the latest event. It changes each time the run resumes from a pause.

  /** The spans, except those that paused and were continued by a later span. */
  get visits() {
    return this.spans.filter((span) => !span.isResumed);
  }

  /** The seconds since the run started, excluding waits for an answer. Spans use the same clock. */
  get elapsed() {
    const isTicking = isRunning(this) && this.leg === this.#lastLeg;
    return Math.max(this.#lastTime, isTicking ? Date.now() / 1000 - this.#origin : 0);
  }

  /** Applies an update from the server, whose `run` has the `id`, `status`, `answer` and so on. */
  applyUpdate({ run, events, after, usage }) {
    Object.assign(this, run, { usage });
    this.cursor = { after, revision: this.revision };
    events.forEach((event) => this.#applyEvent(event));
    if (hasEnded(this)) this.#endUnfinished("cancelled");
  }

  /** Marks the run as lost: the server cannot be reached, so its status is unknown. */
  loseContact() {
    this.status = "lost";
    this.#endUnfinished("lost");
  }

  #applyEvent({ type, time, leg, ...event }) {
    if (type === "Chunk") this.streamed += event.text;
    else if (type === "DraftChunk") this.#applyDraft(event);
    else {
      this.#advanceClock(time, leg);
      if (type === "BranchEvent") this.#applyBranchEvent(event);
      else this.#applyNodeEvent(event);
    }
  }

  #advanceClock(time, leg) {
    if (leg !== this.#lastLeg) this.#origin = time - this.#lastTime;
    [this.#lastTime, this.#lastLeg] = [time - this.#origin, leg];
  }

  /** Appends streamed text to a node's draft. Of several replies, the last to start is shown. */
  #applyDraft({ name, reply, text }) {
    const span = this.#latest.get(name);
    if (!span) return;
    span.replies ??= new Map();
    span.replies.set(reply, (span.replies.get(reply) ?? "") + text);
    span.draft = [...span.replies.values()].at(-1);
  }

  #applyBranchEvent({ source, ...outcome }) {
    if (!this.stages.at(-1)?.branches) this.stages.push({ branches: new Map() });
    const { branches } = this.stages.at(-1);
    const branch = branches.get(source) ?? { name: source, start: this.#lastTime };
    branches.set(source, Object.assign(branch, outcome, { end: this.#endOf(outcome) }));
  }

  #applyNodeEvent(outcome) {
    const span = isRunning(outcome)
      ? this.#startSpan(outcome.name)
      : this.#latest.get(outcome.name);
    // A branch that is cancelled while it is queued ends without having started.
    if (span && !hasEnded(span)) Object.assign(span, outcome, { end: this.#endOf(outcome) });
  }

  #startSpan(name) {
    const earlier = this.#latest.get(name);
    if (earlier?.status === "paused") earlier.isResumed = true;
    const pass = earlier ? earlier.pass + !earlier.isResumed : 1;
    const span = { status: "running", start: this.#lastTime, stage: this.#currentStage(), pass };
    span.beforePause = earlier?.isResumed ? earlier.beforePause + earlier.end - earlier.start : 0;
    span.stage.steps?.push(span);
    this.spans.push(span);
    this.#latest.set(name, span);
    this.streamed = "";
    return span;
  }

  /**
   * Returns the stage for a node that is starting. If no branch is running, the node is outside any
   * fan-out.
   */
  #currentStage() {
    const last = this.stages.at(-1);
    if (!last?.steps && !branchesOf(last).some(isRunning)) this.stages.push({ steps: [] });
    return this.stages.at(-1);
  }

  #endOf(outcome) {
    return isRunning(outcome) ? undefined : this.#lastTime;
  }

  /**
   * Ends all unfinished spans and branches with `status`. No event reports the end of one that was
   * paused, or whose process died.
   */
  #endUnfinished(status) {
    this.isUntimed ||= this.visits.some(isRunning);
    const all = [...this.visits, ...this.stages.flatMap(branchesOf)];
    for (const each of all.filter((each) => !hasEnded(each))) {
      const isUntimed = this.isUntimed && isRunning(each);
      Object.assign(each, { status, end: each.end ?? this.#lastTime, isUntimed });
    }
  }
}

export const branchesOf = (stage) => [...(stage?.branches?.values() ?? [])];
export const isRunning = ({ status }) => status === "running" || status === "stopping";
export const hasEnded = (each) => !isRunning(each) && each.status !== "paused";
export const hasFailed = ({ status }) => status === "failed" || status === "timeout";
export const isDone = ({ status }) => status === "ok" || status === "warning";

/**
 * Groups a fan-out's spans by branch. Events stored by an earlier release name no branch, so for
 * those it is looked up in the graph's `nodes`.
 */
export function spansByBranch(run, stage, nodes) {
  const sourceOf = ({ branch, node, name }) =>
    branch ?? (nodes.get(node)?.branch ?? node) + name.slice(node.length);
  const spans = run.spans.filter((span) => span.stage === stage);
  return Map.groupBy(spans, sourceOf);
}

/** Returns one status for several items: the most important among them. */
export function overallStatus(spans) {
  const order = ["running", "paused", "lost", "failed", "timeout", "ok", "cancelled"];
  const status = order.find((status) => spans.some((span) => span.status === status));
  return hasFailed({ status }) && spans.some(isDone) ? "warning" : status;
}
