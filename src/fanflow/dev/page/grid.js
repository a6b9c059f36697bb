// The graph in pixels. The server says in which column and row each node stands.

export const SMALLEST_SCALE = 0.75;
export const ARROW = 6;
export const NODE_HEIGHT = 32;
const LETTER = 7.3; // The width of one, in the drawing's monospaced font.
export const MARGIN = 20;
const LOOP_OFFSET = 9; // Keeps an edge that goes back clear of the one that came.

// The ways to draw. `along` is the direction of the flow, and `aside` is across it.
const ACROSS = {
  point: (along, aside) => [along, aside],
  length: (node) => node.width,
  breadth: () => NODE_HEIGHT,
  gap: (label, rows) => Math.max(Math.min(44 + 24 * rows, 140), widthOf(label) * 0.85 + 44),
};
const DOWN = {
  point: (along, aside) => [aside, along],
  length: () => NODE_HEIGHT,
  breadth: (node) => node.width,
  gap: (label, rows) => (label || rows ? 52 : 28),
};
const CRAMPED = { ...ACROSS, gap: (label) => widthOf(label) * 0.85 + 24 };

/** In the first way that fits in `room`, if any does. */
export function gridFor(nodes, edges, room) {
  const grids = [ACROSS, DOWN, CRAMPED].map((way) => new Grid(nodes, edges, way));
  return grids.find((grid) => grid.width * SMALLEST_SCALE <= room);
}

export function widthOf(text) {
  const wideLetters = text.match(/[^\u0000-\u2e7f]/gu) ?? [];
  return ([...text].length + wideLetters.length) * LETTER;
}

class Grid {
  constructor(nodes, edges, way) {
    this.way = way;
    this.columns = [];
    const length = this.#addColumns(nodes, edges);
    const rows = edges.flatMap((edge) => edge.path.map(([, row]) => row));
    const breadth = Math.max(...nodes.map(way.breadth));
    this.pitch = breadth + 10;
    this.rowZero = MARGIN + breadth / 2 - Math.min(...rows) * this.pitch;
    const across = this.aside(Math.max(...rows)) + breadth / 2 + MARGIN;
    [this.width, this.height] = way.point(length + MARGIN, across);
  }

  #addColumns(nodes, edges) {
    const byColumn = Map.groupBy(nodes, (node) => node.place[0]);
    for (let column = 0; byColumn.has(column); column++) {
      const arriving = edges.filter((edge) => labelledColumn(edge) === column);
      const gaps = arriving.map((edge) => this.way.gap(edge.label, riseOf(edge)));
      const gap = Math.max(this.way.gap("", 0), ...gaps);
      const start = column ? this.columns.at(-1).end + gap : MARGIN;
      const length = Math.max(...byColumn.get(column).map(this.way.length));
      this.columns.push({ start, end: start + length });
    }
    return this.columns.at(-1).end;
  }

  aside(row) {
    return this.rowZero + row * this.pitch;
  }

  /** In a row of nodes, each has its own width. In a column, all are as wide as the widest. */
  box(node) {
    const { start, end } = this.columns[node.place[0]];
    const breadth = this.way.breadth(node);
    const [x, y] = this.way.point(start, this.aside(node.place[1]) - breadth / 2);
    const [width, height] = this.way.point(end - start, breadth);
    return { x, y, width, height };
  }

  /** An edge's `line`, the `tip` and `heading` of its arrow, and the `middle`, for its label. */
  course(edge) {
    return edge.source === edge.target ? loop(edge, this) : curve(edge, this);
  }
}

/** An edge's label stands in the gap before this column. */
const labelledColumn = ({ path }) => Math.max(path[0][0], path[1][0]);
const riseOf = ({ path }) => Math.abs(path[1][1] - path[0][1]);

/** Straight through each column that the edge crosses, and curved in the gaps between. */
function curve({ path }, grid) {
  const direction = Math.sign(path[1][0] - path[0][0]);
  const offset = direction > 0 ? 0 : LOOP_OFFSET * (path[0][1] < path.at(-1)[1] ? -1 : 1);
  const stops = path.map(([column, row]) => {
    const { start, end } = grid.columns[column];
    const [enter, leave] = direction > 0 ? [start, end] : [end, start];
    return { enter, leave, aside: grid.aside(row) + offset };
  });
  const tip = [stops.at(-1).enter - direction, stops.at(-1).aside];
  stops.at(-1).enter -= ARROW * direction;
  const line = stops.slice(1).flatMap((to, index) => {
    const from = stops[index];
    const half = (from.leave + to.enter) / 2;
    const bend = ["C", [half, from.aside], [half, to.aside], [to.enter, to.aside]];
    return [index ? "L" : "M", [from.leave, from.aside], ...bend];
  });
  const [first, second] = stops;
  const middle = [(first.leave + second.enter) / 2, (first.aside + second.aside) / 2];
  return { line, tip, heading: [direction, 0], middle };
}

/** From a node, round its side, and back to itself. */
function loop({ path: [[column, row]] }, grid) {
  const { start, end } = grid.columns[column];
  const [near, far] = [grid.aside(row) + LOOP_OFFSET, grid.aside(row + 0.55)];
  const turn = (along, from, to) => ["C", [along, from], [along, to]];
  const out = ["M", [end, near], ...turn(end + 14, near, far), [end, far]];
  const back = ["L", [start, far], ...turn(start - 18, far, near), [start - ARROW, near]];
  const middle = [(start + end) / 2, far + 2];
  return { line: [...out, ...back], tip: [start - 1, near], heading: [1, 0], middle };
}
