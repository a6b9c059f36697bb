// Views are plain data, and `render` makes the page match them. A string is only ever text.

const SVG = "http://www.w3.org/2000/svg";

/** A view of one element, as in `h("p.note", { title }, "text")`. Empty children are left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return { tag, attributes: { class: classes.join(" ") || null, ...attributes }, children };
}

export const byId = (id) => document.getElementById(id);

/** Elements are changed in place, so that focus, scrolling and selected text survive. */
export function render(parent, ...children) {
  const views = children.flat(Infinity).filter(Boolean);
  const spares = Map.groupBy([...parent.childNodes].reverse(), (node) => node.identity);
  const nodes = views.map((view) => spares.get(identityOf(view))?.pop() ?? create(view, parent));
  for (const node of [...spares.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, views[index]);
  });
}

const isText = (view) => typeof view !== "object";

/** An element follows its `key` when its list changes, and one with another key starts afresh. */
const identityOf = (view) => (isText(view) ? "" : `${view.tag} ${view.attributes.key}`);

function create(view, parent) {
  if (isText(view)) return new Text();
  const isDrawn = view.tag === "svg" || parent instanceof SVGElement;
  return isDrawn ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
}

function update(node, view) {
  node.identity = identityOf(view);
  if (isText(view)) {
    if (node.data !== String(view)) node.data = view;
    return;
  }
  for (const name of Object.keys({ ...node.given, ...view.attributes })) {
    if (view.attributes[name] !== node.given?.[name]) set(node, name, view.attributes[name]);
  }
  node.given = view.attributes;
  render(node, view.children);
}

function set(node, name, value) {
  if (["key", "selected"].includes(name) || name.startsWith("on")) node[name] = value;
  else if (name === "style")
    node.style.cssText = value ?? ""; // The policy bars the attribute.
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value);
}
