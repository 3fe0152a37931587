import { call } from "./api.js";
import { div, h, replace } from "./dom.js";
import { parameter, setParameters } from "./route.js";

/** @typedef {Record<string, string>} Values By name. A box that is ticked has "on". */
/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {"text" | "search" | "number" | "password" | "datetime-local" | "checkbox" | "area"} [type]
 * @property {string | number | boolean} [value]
 * @property {[string, string][]} [options] Values and their labels.
 * @property {(typed: string) => Promise<string[]>} [suggest]
 * @property {string} [placeholder]
 * @property {string} [hint]
 * @property {string} [autocomplete]
 * @property {boolean} [required]
 * @property {(values: Values) => boolean} [when] Hides the field otherwise.
 */

export const typingPauseMs = 200;
let lastId = 0;

/** @param {Field} field @param {string} id */
function controlOf({ name, type = "text", value = "", options, placeholder, required, hint, autocomplete = "off" }, id) {
  const common = { id, name, required, "aria-describedby": hint && `${id}-hint` };
  if (options) return h("select", common, options.map(([option, label]) => h("option", { value: option, selected: option === value }, label)));
  if (type === "checkbox") return h("input", { ...common, type, checked: Boolean(value) });
  const typed = { ...common, placeholder, autocomplete, spellcheck: "false", autocapitalize: "none" };
  if (type === "area") return h("textarea", { ...typed, rows: 4 }, String(value));
  return h("input", { ...typed, type, value: String(value), step: type === "datetime-local" && 1, min: type === "number" && 0 });
}

/** @param {HTMLElement & {value: string}} control @param {NonNullable<Field["suggest"]>} suggest */
function suggestions(control, suggest) {
  const list = h("datalist", { id: `${control.id}-list` });
  const update = async () => {
    const typed = control.value;
    const names = await suggest(typed).catch(() => []); // the field works without them
    if (typed === control.value) replace(list, names.map((value) => h("option", { value })));
  };
  control.setAttribute("list", list.id);
  control.onfocus = control.oninput = update;
  return list;
}

/** @param {Field[]} fields */
export function form(fields) {
  const rows = fields.map((field) => {
    const id = `field-${++lastId}`;
    const control = controlOf(field, id);
    const hint = field.hint && h("span", { class: "hint", id: `${id}-hint` }, field.hint);
    const label = h("label", { for: id }, field.label);
    return { field, control, row: div(`field ${field.type ?? ""}`, label, control, field.suggest && suggestions(control, field.suggest), hint) };
  });
  /** Also shows and hides the fields that depend on others. @returns {Values} */
  function read() {
    const values = Object.fromEntries(rows.map(({ field, control }) => [field.name, control.matches("[type=checkbox]:not(:checked)") ? "" : control.value]));
    for (const { field, control, row } of rows) row.hidden = control.disabled = field.when?.(values) === false;
    return values;
  }
  read();
  return { rows: rows.map(({ row }) => row), read };
}

/**
 * Fields that are kept in the address. A change takes a list back to its first page.
 * @param {Field[]} fields
 */
export function filters(fields) {
  const { rows, read } = form(fields.map((field) => ({ ...field, value: parameter(field.name) || field.value })));
  let timer = 0;
  const apply = () => element.isConnected && setParameters({ ...read(), skip: undefined });
  /** @param {Event} event */
  const change = (event) => {
    event.preventDefault();
    clearTimeout(timer);
    timer = window.setTimeout(apply, event.type === "submit" ? 0 : typingPauseMs);
  };
  const element = h("form", { class: "filters", oninput: change, onsubmit: change }, rows, h("button", { hidden: true }));
  return element;
}

/** @type {Field} */
export const nameFilter = { name: "filter", label: "Filter", type: "search", placeholder: "Part of a name" };

/** @type {Field} */
export const topicFilter = {
  name: "topic",
  label: "Topic",
  type: "search",
  placeholder: "Any",
  suggest: async (contains) => (await call("TopicService/ListTopics", { page: { contains, count: 20 } })).topics.map(({ name }) => name),
};

/** @param {string} local The value of a field for a time. */
export const timeOf = (local) => (local ? new Date(local).toISOString() : undefined);
