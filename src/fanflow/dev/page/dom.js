// Views are plain data, and `render` makes the page match them. A string is only ever text.

const SVG = "http://www.w3.org/2000/svg";

/** A view of one element, as in `h("p.note", { title }, "text")`. Empty children are left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return { tag, attributes: { class: classes.join(" ") || null, ...attributes }, children };
}

/** Elements are changed in place, so that focus, scrolling and selected text survive. */
export function render(parent, ...children) {
  const views = children.flat(Infinity).filter(Boolean);
  let node = parent.firstChild;
  for (const view of views) {
    if (!node || !fits(node, view)) {
      const fresh = create(view, parent);
      node ? node.replaceWith(fresh) : parent.append(fresh);
      node = fresh;
    }
    update(node, view);
    node = node.nextSibling;
  }
  while (parent.childNodes.length > views.length) parent.lastChild.remove();
}

const isText = (view) => typeof view !== "object";

/** An element with another `key` is another element, and starts afresh. */
function fits(node, view) {
  if (isText(view)) return node instanceof Text;
  return node.localName === view.tag && node.given.key === view.attributes.key;
}

function create(view, parent) {
  if (isText(view)) return new Text();
  const isDrawn = view.tag === "svg" || parent instanceof SVGElement;
  return isDrawn ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
}

function update(node, view) {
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
  if (name === "key" || name.startsWith("on")) node[name] = value;
  else if (name === "style") node.style.cssText = value ?? ""; // The policy bars the attribute.
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value);
}
