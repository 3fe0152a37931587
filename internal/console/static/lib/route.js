// An address is #/page?name=value. All that a page shows is in it, so a link can be passed on.

import { refresh } from "./live.js";

/** @typedef {Record<string, string | number | undefined>} Parameters */

function split() {
  const [, page, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { page, parameters: new URLSearchParams(query) };
}

export const currentPage = () => split().page;

/** @param {string} name */
export const parameter = (name) => split().parameters.get(name) ?? "";

/** @param {string} page @param {Parameters} parameters */
export function href(page, parameters = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) if (value !== undefined && value !== "") query.set(name, String(value));
  return `#/${page}${query.size > 0 ? `?${query}` : ""}`;
}

/** @param {string} page @param {Parameters} [parameters] */
export function go(page, parameters) {
  location.hash = href(page, parameters);
}

/** Changes the address and loads the page's data again, without building the page anew. @param {Parameters} changes */
export function setParameters(changes) {
  const { page, parameters } = split();
  history.replaceState(null, "", href(page, { ...Object.fromEntries(parameters), ...changes }));
  refresh();
}
