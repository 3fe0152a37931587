import { div, h } from "./dom.js";
import { number } from "./format.js";
import { refresh } from "./live.js";
import { empty, muted } from "./parts.js";
import { parameter, setParameters } from "./route.js";

/** @import { Child } from "./dom.js" */
/**
 * A title, what a row shows there, and how.
 * @template Row @typedef {[string, (row: Row) => Child, ("number" | "tight" | "wide" | "roomy" | "actions")?]} Column
 */

export const pageSize = 50;

/**
 * On a phone each row becomes a small card, whose cells take their labels from the titles.
 * @template Row @param {Row[]} rows @param {Column<Row>[]} columns @param {Child} [whenEmpty]
 */
export function table(rows, columns, whenEmpty = "None.") {
  if (rows.length === 0) return empty(whenEmpty);
  const titles = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, h("span", {}, title)));
  /** @param {Row} row */
  const cells = (row) =>
    columns.map(([title, show, kind]) => {
      const content = show(row);
      return h("td", { class: kind, "data-label": title }, kind === "actions" ? div("actions", content) : content);
    });
  return div("table", h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows.map((row) => h("tr", {}, cells(row))))));
}

/** The first few rows, for a dialog. @template Row @param {Row[]} rows @param {Column<Row>[]} columns @param {number} total */
export function firstRows(rows, columns, total = rows.length, most = 8) {
  const more = total - Math.min(rows.length, most);
  return rows.length > 0 && div("card", table(rows.slice(0, most), columns), more > 0 && div("pager", muted(`and ${number(more)} more`)));
}

/** How many rows the address passes over. */
export const skipped = (name = "skip") => Math.max(Math.trunc(Number(parameter(name))) || 0, 0);

/** The part of a list that the address asks for. */
export const wantedPage = () => ({ contains: parameter("filter"), skip: skipped(), count: pageSize });

/** @param {string} label @param {(() => void) | false} onclick A button stays focused when it has nothing more to do. */
const pagerButton = (label, onclick) =>
  h("button", { type: "button", class: "button", "aria-disabled": String(!onclick), onclick: onclick || undefined }, label);

/** @param {number} total @returns {Child} */
export function pager(total, name = "skip") {
  const skip = skipped(name);
  if (total <= pageSize && skip === 0) return false;
  const previous = Math.max(Math.min(skip, total) - pageSize, 0);
  return div(
    "pager",
    muted(`${number(Math.min(skip + 1, total))}–${number(Math.min(skip + pageSize, total))} of ${number(total)}`),
    pagerButton("Previous", skip > 0 && (() => setParameters({ [name]: previous || undefined }))),
    pagerButton("Next", skip + pageSize < total && (() => setParameters({ [name]: skip + pageSize }))),
  );
}

/**
 * For a list that came whole.
 * @template Row @param {string} name Of the parameter that holds its place.
 * @param {Row[]} rows @param {Column<Row>[]} columns @param {Child} [whenEmpty]
 */
export const pagedTable = (name, rows, columns, whenEmpty) => [
  table(rows.slice(skipped(name), skipped(name) + pageSize), columns, whenEmpty),
  pager(rows.length, name),
];

/** @param {string} name Whether it passes the filter in the address. */
export const passesFilter = (name) => name.toLowerCase().includes(parameter("filter").toLowerCase());

/**
 * Turns the pages of a list, newest first, in which each page says where the next begins.
 * @template Place @param {Place} first
 */
export function turner(first) {
  /** @type {Place[]} */
  let places = [];
  let searched = "";
  /** @param {Place[]} turned */
  const turn = (turned) => {
    places = turned;
    refresh();
  };
  return {
    /** @param {unknown} search When it changes, the list begins anew. */
    place(search) {
      if (searched !== JSON.stringify(search)) [searched, places] = [JSON.stringify(search), []];
      return places.at(-1) ?? first;
    },
    /** @param {Place | false | undefined} next */
    pager(next) {
      const [newer, older] = [places.slice(0, -1), next && [...places, next]];
      return Boolean(places.length > 0 || older) && div("pager", pagerButton("Newer", places.length > 0 && (() => turn(newer))), pagerButton("Older", older ? () => turn(older) : false));
    },
    restart: () => turn([]),
  };
}
