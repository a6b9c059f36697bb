// One run: its task, and what its events say of each node and branch.

import { dataOf, statusOf } from "./tasks.js";

export class Run {
  /** Each time that a node ran: `{ node, name, status, text, error, start, end, stage }`. */
  spans = [];
  /** In order: a fan-out has `branches`, by source, and nodes that ran alone have `steps`. */
  stages = [];

  #latest = new Map(); // Each name's latest span.
  #seen = new Set();
  #origin; // When the run began, moved on by each wait for a person's answer.
  #lastTime = 0;
  #isPaused = false;

  constructor(task, events = []) {
    this.catchUp(task, events);
  }

  get status() {
    return statusOf(this.task);
  }

  /** The spans, less each that paused and was then started again. */
  get visits() {
    return this.spans.filter((span) => !span.isResumed);
  }

  /** Like the spans' times, in seconds from the start, less any wait for an answer. */
  get elapsed() {
    const isTicking = this.status === "running" && this.spans.length && !this.#isWaiting();
    return Math.max(this.#lastTime, isTicking ? Date.now() / 1000 - this.#origin : 0);
  }

  /** With the task and its events as they are stored. */
  catchUp(task, events) {
    events.forEach((event) => this.#note(event));
    this.task = task;
    this.#settle();
  }

  /** With one item of the task's stream. */
  apply({ task, statusUpdate, artifactUpdate }) {
    if (task) this.task = task;
    if (artifactUpdate) this.#addToAnswer(artifactUpdate);
    if (statusUpdate) this.#takeStatus(statusUpdate);
  }

  #addToAnswer({ artifact, append }) {
    if (append) this.task.artifacts[0].parts.push(...artifact.parts);
    else this.task.artifacts = [artifact];
  }

  #takeStatus({ status, metadata }) {
    this.task.status = status;
    this.task.metadata = metadata ?? this.task.metadata;
    if (this.status === "running" && status.message) this.#note(dataOf(status.message));
    this.#settle();
  }

  #note(event) {
    const identity = [event.time, event.name, event.source, event.status].join();
    if (this.#seen.has(identity)) return; // A new stream repeats what has happened so far.
    this.#seen.add(identity);
    this.#origin ??= event.time;
    if (event.status === "running" && this.#isWaiting()) {
      this.#origin = event.time - this.#lastTime;
      this.#isPaused = false;
    }
    this.#lastTime = event.time - this.#origin;
    if ("source" in event) this.#noteBranch(event);
    else this.#noteNode(event);
  }

  #isWaiting() {
    return this.#isPaused && !this.spans.some(isRunning);
  }

  #noteBranch({ source, time, ...outcome }) {
    if (!this.stages.at(-1)?.branches) this.stages.push({ branches: new Map() });
    const { branches } = this.stages.at(-1);
    const branch = branches.get(source) ?? { name: source, start: this.#lastTime };
    branches.set(source, Object.assign(branch, outcome, { end: this.#endOf(outcome) }));
  }

  #noteNode({ time, ...outcome }) {
    const span = isRunning(outcome) ? this.#begin(outcome.name) : this.#latest.get(outcome.name);
    // A branch that is cut off while it waits for its turn ends without having begun.
    if (span && !hasEnded(span)) Object.assign(span, outcome, { end: this.#endOf(outcome) });
    this.#isPaused ||= outcome.status === "paused";
  }

  #begin(name) {
    const earlier = this.#latest.get(name);
    if (earlier?.status === "paused") earlier.isResumed = true;
    const span = { status: "running", start: this.#lastTime, stage: this.#currentStage() };
    span.stage.steps?.push(span);
    this.spans.push(span);
    this.#latest.set(name, span);
    return span;
  }

  /** A node that starts while no branch is running is outside any fan-out. */
  #currentStage() {
    const last = this.stages.at(-1);
    if (!last?.steps && !branchesOf(last).some(isRunning)) this.stages.push({ steps: [] });
    return this.stages.at(-1);
  }

  #endOf(outcome) {
    return isRunning(outcome) ? undefined : this.#lastTime;
  }

  /** Nothing reports the end of what was paused, or whose process died, when the run ends. */
  #settle() {
    if (!hasEnded(this)) return;
    const all = [...this.visits, ...this.stages.flatMap(branchesOf)];
    for (const each of all.filter((each) => !hasEnded(each))) {
      Object.assign(each, { status: "cancelled", end: each.end ?? this.#lastTime });
    }
  }
}

export const branchesOf = (stage) => [...(stage?.branches?.values() ?? [])];
export const isRunning = ({ status }) => status === "running";
export const hasEnded = ({ status }) => status !== "running" && status !== "paused";
export const hasFailed = ({ status }) => status === "failed" || status === "timeout";

/** The source of the branch that a span was part of. `nodes` has the graph's nodes by name. */
export function sourceOf({ node, name }, nodes) {
  return (nodes.get(node)?.branch ?? node) + name.slice(node.length);
}

/** One status for several items: the one that most needs saying. */
export function overallStatus(spans) {
  const order = ["running", "paused", "failed", "timeout", "ok", "cancelled"];
  return order.find((status) => spans.some((span) => span.status === status));
}
