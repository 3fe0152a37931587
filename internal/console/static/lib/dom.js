// Every page is built here, from elements and text nodes. Nothing is ever parsed as markup.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {Array<Child>} Children */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

// These could hide part of a name, or reorder what stands around it.
const invisible = /[^\P{Cc}\t\n]|[\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;

/** @param {string} text */
const visible = (text) => text.replace(invisible, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** @param {Child} child @returns {Node[]} */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child === false || child === null || child === undefined || child === "") return [];
  return [child instanceof Node ? child : document.createTextNode(visible(String(child)))];
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} classes @param {Child[]} children */
export const div = (classes, ...children) => h("div", { class: classes || undefined }, children);

/** @param {string} classes @param {Child[]} children */
export const span = (classes, ...children) => h("span", { class: classes || undefined }, children);

/** @param {Child[]} children */
export const p = (...children) => h("p", {}, children);

/** @param {Element} parent @param {Child[]} children */
export const replace = (parent, ...children) => parent.replaceChildren(...nodesOf(children));

/**
 * Like replace, but changes what is there in place, so that focus, selection and scrolling outlast
 * a refresh. Of the handlers it carries over only onclick.
 * @param {Node} parent @param {Child} children
 */
export function patch(parent, children) {
  const [old, wanted] = [[...parent.childNodes], nodesOf(children)];
  for (const [i, node] of wanted.entries()) {
    if (!old[i]) parent.appendChild(node);
    else if (old[i].nodeName !== node.nodeName) old[i].replaceWith(node);
    else if (node instanceof Element) patchElement(/** @type {HTMLElement} */ (old[i]), /** @type {HTMLElement} */ (node));
    else if (old[i].nodeValue !== node.nodeValue) old[i].nodeValue = node.nodeValue;
  }
  for (const node of old.slice(wanted.length)) node.remove();
}

/** @param {HTMLElement} old @param {HTMLElement} wanted */
function patchElement(old, wanted) {
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  old.onclick = wanted.onclick;
  patch(old, [...wanted.childNodes]);
}
