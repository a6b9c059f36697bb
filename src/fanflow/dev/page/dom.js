// A minimal virtual DOM. Views are plain data, and `render` updates the page to match them.
// A string is always rendered as text, never as HTML.

const SVG = "http://www.w3.org/2000/svg";

/**
 * Returns the view of an element, as in `h("p.note", { title }, "text")`. Falsy children are
 * omitted.
 */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return { tag, attributes: { class: classes.join(" ") || null, ...attributes }, children };
}

export const byId = (id) => document.getElementById(id);

/**
 * Updates the children of `parent` to match the views. Elements are changed in place, so that
 * focus, scroll position and selected text survive.
 */
export function render(parent, ...children) {
  const views = children.flat(Infinity).filter(Boolean);
  const reusable = Map.groupBy([...parent.childNodes].reverse(), (node) => node.identity);
  const nodes = views.map((view) => reusable.get(identityOf(view))?.pop() ?? create(view, parent));
  for (const node of [...reusable.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, views[index]);
  });
}

const isText = (view) => typeof view !== "object";

/** An element is reused for a view with the same tag and `key`, even if its position changes. */
const identityOf = (view) => (isText(view) ? "" : `${view.tag} ${view.attributes.key}`);

function create(view, parent) {
  if (isText(view)) return new Text();
  const isSvg = view.tag === "svg" || parent instanceof SVGElement;
  return isSvg ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
}

function update(node, view) {
  node.identity = identityOf(view);
  if (isText(view)) {
    if (node.data !== String(view)) node.data = view;
    return;
  }
  for (const name of Object.keys({ ...node.rendered, ...view.attributes })) {
    if (view.attributes[name] !== node.rendered?.[name]) set(node, name, view.attributes[name]);
  }
  node.rendered = view.attributes;
  render(node, view.children);
}

function set(node, name, value) {
  if (["key", "selected"].includes(name) || name.startsWith("on")) node[name] = value;
  else if (name === "style")
    node.style.cssText = value ?? ""; // CSP forbids the style attribute.
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value);
}
