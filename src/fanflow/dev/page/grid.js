// Converts the server's layout of the graph, in columns and rows, to pixels.

export const MIN_SCALE = 0.75;
export const ARROW_LENGTH = 6;
export const NODE_HEIGHT = 32;
const CHARACTER_WIDTH = 7.3; // The width of a character in the graph's monospaced font.
export const MARGIN = 20;
const LOOP_OFFSET = 9; // Keeps a loop's backward edge clear of the forward edge.

// The orientations. `along` is the axis in which the flow runs, and `aside` is perpendicular to it.
const HORIZONTAL = {
  point: (along, aside) => [along, aside],
  length: (node) => node.width,
  breadth: () => NODE_HEIGHT,
  gap: (label, rows) => Math.max(Math.min(44 + 24 * rows, 140), widthOf(label) * 0.85 + 44),
};
const VERTICAL = {
  point: (along, aside) => [aside, along],
  length: () => NODE_HEIGHT,
  breadth: (node) => node.width,
  gap: (label, rows) => (label || rows ? 52 : 28),
};
const COMPACT = { ...HORIZONTAL, gap: (label) => widthOf(label) * 0.85 + 24 };

/** Returns a grid in the first orientation that fits in `maxWidth`, if any does. */
export function gridFor(nodes, edges, maxWidth) {
  const grids = [HORIZONTAL, VERTICAL, COMPACT].map(
    (orientation) => new Grid(nodes, edges, orientation),
  );
  return grids.find((grid) => grid.width * MIN_SCALE <= maxWidth);
}

export function widthOf(text) {
  const wideCharacters = text.match(/[^\u0000-\u2e7f]/gu) ?? [];
  return ([...text].length + wideCharacters.length) * CHARACTER_WIDTH;
}

class Grid {
  constructor(nodes, edges, orientation) {
    this.orientation = orientation;
    this.columns = [];
    const length = this.#addColumns(nodes, edges);
    const rows = edges.flatMap((edge) => edge.path.map(([, row]) => row));
    const breadth = Math.max(...nodes.map(orientation.breadth));
    this.pitch = breadth + 10;
    this.rowZero = MARGIN + breadth / 2 - Math.min(...rows) * this.pitch;
    const across = this.aside(Math.max(...rows)) + breadth / 2 + MARGIN;
    [this.width, this.height] = orientation.point(length + MARGIN, across);
  }

  #addColumns(nodes, edges) {
    const byColumn = Map.groupBy(nodes, (node) => node.place[0]);
    for (let column = 0; byColumn.has(column); column++) {
      const arriving = edges.filter((edge) => labelledColumn(edge) === column);
      const gaps = arriving.map((edge) => this.orientation.gap(edge.label, riseOf(edge)));
      const gap = Math.max(this.orientation.gap("", 0), ...gaps);
      const start = column ? this.columns.at(-1).end + gap : MARGIN;
      const length = Math.max(...byColumn.get(column).map(this.orientation.length));
      this.columns.push({ start, end: start + length });
    }
    return this.columns.at(-1).end;
  }

  aside(row) {
    return this.rowZero + row * this.pitch;
  }

  /**
   * Returns a node's rectangle. Along the flow it fills its column; across it, it has its own size.
   */
  box(node) {
    const { start, end } = this.columns[node.place[0]];
    const breadth = this.orientation.breadth(node);
    const [x, y] = this.orientation.point(start, this.aside(node.place[1]) - breadth / 2);
    const [width, height] = this.orientation.point(end - start, breadth);
    return { x, y, width, height };
  }

  /** Returns an edge's `line`, its arrow's `tip` and `heading`, and the `middle` for its label. */
  route(edge) {
    return edge.source === edge.target ? loop(edge, this) : curve(edge, this);
  }
}

/** Returns the column before which an edge's label is drawn. */
const labelledColumn = ({ path }) => Math.max(path[0][0], path[1][0]);
const riseOf = ({ path }) => Math.abs(path[1][1] - path[0][1]);

/** Routes an edge straight through each column that it crosses, with curves in the gaps between. */
function curve({ path }, grid) {
  const direction = Math.sign(path[1][0] - path[0][0]);
  const offset = direction > 0 ? 0 : LOOP_OFFSET * (path[0][1] < path.at(-1)[1] ? -1 : 1);
  const points = path.map(([column, row]) => {
    const { start, end } = grid.columns[column];
    const [enter, leave] = direction > 0 ? [start, end] : [end, start];
    return { enter, leave, aside: grid.aside(row) + offset };
  });
  const tip = [points.at(-1).enter - direction, points.at(-1).aside];
  points.at(-1).enter -= ARROW_LENGTH * direction;
  const line = points.slice(1).flatMap((to, index) => {
    const from = points[index];
    const half = (from.leave + to.enter) / 2;
    const bend = ["C", [half, from.aside], [half, to.aside], [to.enter, to.aside]];
    return [index ? "L" : "M", [from.leave, from.aside], ...bend];
  });
  const [first, second] = points;
  const middle = [(first.leave + second.enter) / 2, (first.aside + second.aside) / 2];
  return { line, tip, heading: [direction, 0], middle };
}

/** Routes an edge from a node around its side and back to the same node. */
function loop({ path: [[column, row]] }, grid) {
  const { start, end } = grid.columns[column];
  const [near, far] = [grid.aside(row) + LOOP_OFFSET, grid.aside(row + 0.55)];
  const turn = (along, from, to) => ["C", [along, from], [along, to]];
  const out = ["M", [end, near], ...turn(end + 14, near, far), [end, far]];
  const back = ["L", [start, far], ...turn(start - 18, far, near), [start - ARROW_LENGTH, near]];
  const middle = [(start + end) / 2, far + 2];
  return { line: [...out, ...back], tip: [start - 1, near], heading: [1, 0], middle };
}
