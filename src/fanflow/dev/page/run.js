// One run: how it stands, and what its events say of each node and branch.

export class Run {
  /** Each time that a node ran: `{ node, name, status, start, end, stage }`, and what it said. */
  spans = [];
  /** In order: a fan-out has `branches`, by source, and nodes that ran alone have `steps`. */
  stages = [];
  /** The answer, while it is being written. */
  streamed = "";
  /** Whether something was running when its process was last heard of. */
  isUntimed = false;
  /** With which the server need send only what is new. */
  known = {};

  #latest = new Map(); // Each name's latest span.
  #origin; // When the run began, moved on by each wait for a person's answer.
  #lastTime = 0;
  #lastLeg; // Each answer from a person begins another.

  /** The spans, less each that paused and was then started again. */
  get visits() {
    return this.spans.filter((span) => !span.isResumed);
  }

  /** Like the spans' times, in seconds from the start, less any wait for an answer. */
  get elapsed() {
    const isTicking = isRunning(this) && this.leg === this.#lastLeg;
    return Math.max(this.#lastTime, isTicking ? Date.now() / 1000 - this.#origin : 0);
  }

  /** The server's `run` has the `id`, `status`, `request`, `exchanges`, `answer` and the like. */
  take({ run, events, after, usage }) {
    Object.assign(this, run, { usage });
    this.known = { after, revision: this.revision };
    events.forEach((event) => this.#note(event));
    if (hasEnded(this)) this.#settle("cancelled");
  }

  /** Nothing more can be learnt of it, so it is neither running nor over. */
  loseContact() {
    this.status = "lost";
    this.#settle("lost");
  }

  #note({ type, time, leg, ...event }) {
    if (type === "Chunk") this.streamed += event.text;
    else if (type === "DraftChunk") this.#noteDraft(event);
    else {
      this.#moveClock(time, leg);
      if (type === "BranchEvent") this.#noteBranch(event);
      else this.#noteNode(event);
    }
  }

  #moveClock(time, leg) {
    if (leg !== this.#lastLeg) this.#origin = time - this.#lastTime;
    [this.#lastTime, this.#lastLeg] = [time - this.#origin, leg];
  }

  /** Of several replies to one node, that which began last is shown. */
  #noteDraft({ name, reply, text }) {
    const span = this.#latest.get(name);
    if (!span) return;
    span.replies ??= new Map();
    span.replies.set(reply, (span.replies.get(reply) ?? "") + text);
    span.draft = [...span.replies.values()].at(-1);
  }

  #noteBranch({ source, ...outcome }) {
    if (!this.stages.at(-1)?.branches) this.stages.push({ branches: new Map() });
    const { branches } = this.stages.at(-1);
    const branch = branches.get(source) ?? { name: source, start: this.#lastTime };
    branches.set(source, Object.assign(branch, outcome, { end: this.#endOf(outcome) }));
  }

  #noteNode(outcome) {
    const span = isRunning(outcome) ? this.#begin(outcome.name) : this.#latest.get(outcome.name);
    // A branch that is cut off while it waits for its turn ends without having begun.
    if (span && !hasEnded(span)) Object.assign(span, outcome, { end: this.#endOf(outcome) });
  }

  #begin(name) {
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

  /** A node that starts while no branch is running is outside any fan-out. */
  #currentStage() {
    const last = this.stages.at(-1);
    if (!last?.steps && !branchesOf(last).some(isRunning)) this.stages.push({ steps: [] });
    return this.stages.at(-1);
  }

  #endOf(outcome) {
    return isRunning(outcome) ? undefined : this.#lastTime;
  }

  /** Nothing reports the end of what was paused, or whose process died. */
  #settle(status) {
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

/** A fan-out's spans, by source. Only the graph's `nodes` can place those of an earlier release. */
export function spansByBranch(run, stage, nodes) {
  const sourceOf = ({ branch, node, name }) =>
    branch ?? (nodes.get(node)?.branch ?? node) + name.slice(node.length);
  const spans = run.spans.filter((span) => span.stage === stage);
  return Map.groupBy(spans, sourceOf);
}

/** One status for several items: the one that most needs saying. */
export function overallStatus(spans) {
  const order = ["running", "paused", "lost", "failed", "timeout", "ok", "cancelled"];
  const status = order.find((status) => spans.some((span) => span.status === status));
  return hasFailed({ status }) && spans.some(isDone) ? "warning" : status;
}
