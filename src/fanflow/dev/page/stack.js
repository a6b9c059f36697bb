// The graph's layout for a narrow window: one node per row, with edges running down beside them.

import { ARROW_LENGTH, MARGIN, NODE_HEIGHT } from "./grid.js";

const GAP = 18;
const LABELLED_GAP = 34;
const LANE = 12;
const BEND = 6;
const [ENTRY, EXIT] = [10, 22]; // How far below a node's top its edges enter and leave.

/** A single-column layout, with the same interface as the Grid in grid.js. */
export class Stack {
  orientation = { point: (x, y) => [x, y] };

  #rows = new Map(); // By name: `{ index, y }`.
  #tracks = new Map(); // By edge: the `side` that it runs on, and its `lane` there.
  #left;
  #nodeWidth;

  constructor(nodes, edges) {
    const ordered = nodes.toSorted(({ place: a }, { place: b }) => a[0] - b[0] || a[1] - b[1]);
    let bottom = MARGIN - GAP;
    ordered.forEach(({ name }, index) => {
      const hasLabel = edges.some((edge) => edge.target === name && edge.label);
      this.#rows.set(name, { index, y: bottom + (hasLabel ? LABELLED_GAP : GAP) });
      bottom = this.#rows.get(name).y + NODE_HEIGHT;
    });
    const [left, right] = [-1, 1].map((side) => this.#addTracks(edges, side));
    this.#left = MARGIN + (left + 1) * LANE;
    this.#nodeWidth = Math.max(...nodes.map((node) => node.width));
    this.width = this.#left + this.#nodeWidth + (right + 1) * LANE + MARGIN;
    this.height = bottom + MARGIN;
  }

  /**
   * Assigns lanes to the edges on one side, and returns how many it used. Edges that fan out share
   * a lane on the left, and edges that fan in share one on the right.
   */
  #addTracks(edges, side) {
    const own = edges.filter((edge) => this.#sideOf(edge, edges) === side);
    const taken = [];
    for (const bundle of Map.groupBy(own, (edge) =>
      side < 0 ? edge.source : edge.target,
    ).values()) {
      const rows = bundle.flatMap((edge) => this.#endsOf(edge).map((end) => end.index));
      const [from, to] = [Math.min(...rows), Math.max(...rows)];
      const beside = taken.filter((other) => other.from < to && from < other.to);
      const lane = Math.max(0, ...beside.map((other) => other.lane)) + 1;
      taken.push({ from, to, lane });
      for (const edge of bundle) this.#tracks.set(edge, { side, lane });
    }
    return Math.max(0, ...taken.map((each) => each.lane));
  }

  /** Returns the side on which an edge runs: -1 for left, 1 for right, or 0 for straight down. */
  #sideOf(edge, edges) {
    const isOneOfMany = (end) => edges.some((other) => other !== edge && other[end] === edge[end]);
    const [source, target] = this.#endsOf(edge);
    if (isOneOfMany("source")) return -1;
    return target.index === source.index + 1 && !isOneOfMany("target") ? 0 : 1;
  }

  #endsOf(edge) {
    return [this.#rows.get(edge.source), this.#rows.get(edge.target)];
  }

  box({ name }) {
    return {
      x: this.#left,
      y: this.#rows.get(name).y,
      width: this.#nodeWidth,
      height: NODE_HEIGHT,
    };
  }

  route(edge) {
    const [source, target] = this.#endsOf(edge);
    const centre = this.#left + this.#nodeWidth / 2;
    const middle = [centre, target.y - LABELLED_GAP / 2];
    if (!this.#tracks.has(edge)) {
      const line = ["M", [centre, source.y + NODE_HEIGHT], "L", [centre, target.y - ARROW_LENGTH]];
      return { line, tip: [centre, target.y - 1], heading: [0, 1], middle };
    }
    const { side, lane } = this.#tracks.get(edge);
    const sideX = centre + (side * this.#nodeWidth) / 2;
    const [x, from, to] = [sideX + side * (lane + 0.5) * LANE, source.y + EXIT, target.y + ENTRY];
    const [inward, onward] = [-side * BEND, Math.sign(to - from) * BEND];
    const out = ["M", [sideX, from], "L", [x + inward, from], "Q", [x, from], [x, from + onward]];
    const back = [
      "L",
      [x, to - onward],
      "Q",
      [x, to],
      [x + inward, to],
      "L",
      [sideX + side * ARROW_LENGTH, to],
    ];
    return { line: [...out, ...back], tip: [sideX + side, to], heading: [-side, 0], middle };
  }
}
