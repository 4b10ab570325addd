// Describing elements, and making the page match the description.
//
// An element that is described again is kept and changed in place, so the focus, a selection and a
// click in progress outlast a redraw. Text only ever becomes text nodes.

const SVG = "http://www.w3.org/2000/svg";
/** The description that each element was last given. */
const described = new WeakMap();

/**
 * Describes an element. `key` tells it from its siblings, `style` is an object, `on…` is a handler,
 * and any other property is an attribute. Children that are null, undefined or false are left out.
 */
export function h(tag, properties, ...children) {
  return { tag, properties: properties ?? {}, children };
}

/** Makes the content of `parent` match `children`. */
export function render(parent, ...children) {
  const existing = new Map(Array.from(parent.childNodes, (node) => [described.get(node)?.key, node]));
  const nodes = keyed(children).map(({ key, child }) => {
    const node = existing.get(key) ?? create(child, parent);
    existing.delete(key);
    update(node, child, key);
    return node;
  });
  const kept = new Set(nodes);
  for (const node of Array.from(parent.childNodes)) {
    if (!kept.has(node)) node.remove();
  }
  // Moving an element takes the focus from it, so those that are in order stay where they are.
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** A child with no key is known by its place, which the absent ones before it count towards. */
function keyed(children, prefix = "") {
  return children.flatMap((child, index) => {
    if (child == null || child === false) return [];
    if (Array.isArray(child)) return keyed(child, `${prefix}${index}.`);
    const own = child.properties?.key;
    return { key: `${child.tag} ${prefix}${own == null ? index : `:${own}`}`, child };
  });
}

function create({ tag }, parent) {
  if (!tag) return document.createTextNode("");
  const isSvg = tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function update(node, child, key) {
  const before = described.get(node)?.properties ?? {};
  described.set(node, { key, properties: child.properties });
  if (!child.tag) {
    if (node.data !== String(child)) node.data = child;
    return;
  }
  for (const name of Object.keys({ ...before, ...child.properties })) {
    const value = child.properties[name];
    if (value !== before[name] && name !== "key") set(node, name, value);
  }
  render(node, ...child.children);
}

function set(element, name, value) {
  if (name === "style") {
    for (const [property, setting] of Object.entries(value)) element.style.setProperty(property, setting);
  } else if (name.startsWith("on") || (name === "value" && element instanceof HTMLInputElement)) {
    element[name] = value ?? "";
  } else if (value == null || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : value);
  }
}
