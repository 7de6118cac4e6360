// A minimal virtual DOM: h creates virtual nodes, and patch applies them. Strings become text nodes, never markup.

const svgTags = new Set(['svg', 'g', 'path', 'line', 'text']);

// h creates a virtual node. selector is a tag with its classes, as in 'td.number'. An attributes object may follow it.
export function h(selector, ...children) {
  const firstChild = children[0];
  const settings = firstChild?.constructor === Object && !firstChild.selector ? children.shift() : {};
  return { selector, settings, children };
}

const renderedState = new WeakMap();

// patch applies only the differences to parent, so that focus, selection and scroll position survive an update.
export function patch(parent, ...children) {
  const kindCounts = new Map();
  const desiredChildren = new Map();
  for (const child of children.flat(Infinity)) {
    if (child === null || child === undefined || child === false || child === '') continue;
    const kind = `${child.selector?.split('.')[0]} ${child.settings?.key ?? child.selector}`;
    kindCounts.set(kind, (kindCounts.get(kind) ?? 0) + 1);
    desiredChildren.set(`${kind} ${kindCounts.get(kind)}`, child);
  }
  const reusedNodes = new Map();
  for (const node of [...parent.childNodes]) {
    const key = renderedState.get(node)?.key;
    if (desiredChildren.has(key)) reusedNodes.set(key, node);
    else node.remove();
  }
  let nextNode = parent.firstChild;
  for (const [key, child] of desiredChildren) {
    const node = reusedNodes.get(key) ?? createNode(child);
    if (node === nextNode) nextNode = node.nextSibling;
    else parent.insertBefore(node, nextNode);
    updateNode(node, key, child);
  }
}

function createNode({ selector }) {
  if (!selector) return document.createTextNode('');
  const [tag] = selector.split('.');
  return svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
}

function updateNode(node, key, child) {
  const oldSettings = renderedState.get(node)?.settings ?? {};
  if (!child.selector) {
    renderedState.set(node, { key });
    if (node.data !== String(child)) node.data = child;
    return;
  }
  const [tag, ...classes] = child.selector.split('.');
  const settings = { ...child.settings, class: [...classes, child.settings.class].filter(Boolean).join(' ') || null };
  renderedState.set(node, { key, settings });
  // A custom element renders its own children from its model.
  if (!tag.includes('-')) patch(node, child.children);
  for (const name of Object.keys({ ...oldSettings, ...settings })) {
    if (oldSettings[name] !== settings[name]) setAttribute(node, name, settings[name]);
  }
}

function setAttribute(node, name, value) {
  if (name === 'key') return;
  if (name === 'style')
    Object.entries(value ?? {}).forEach(([property, setting]) => node.style.setProperty(property, setting));
  else if (name === 'value') {
    if (node !== document.activeElement) node.value = value ?? '';
  } else if (name === 'model' || name.startsWith('on')) node[name] = value;
  else if (value === null || value === undefined || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? '' : value);
}

// Figure is the base class of elements that redraw when their model, their width or the theme changes.
export class Figure extends HTMLElement {
  #resizeObserver = new ResizeObserver(() => requestAnimationFrame(() => this.redraw()));

  connectedCallback() {
    this.#resizeObserver.observe(this);
  }

  disconnectedCallback() {
    this.#resizeObserver.disconnect();
  }

  set model(model) {
    this.data = model;
    this.redraw();
  }

  redraw() {
    if (this.data && this.clientWidth) this.draw(this.clientWidth);
  }
}
