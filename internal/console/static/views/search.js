// The box at the top of every page. Enter traces what was typed; the arrow keys reach topics and groups.

import { call } from "../lib/api.js";
import { h, replace, span } from "../lib/dom.js";
import { typingPauseMs } from "../lib/form.js";
import { icon } from "../lib/icons.js";
import { muted } from "../lib/parts.js";
import { href } from "../lib/route.js";

/** @typedef {{kind: string, name: string, address: string}} Choice */

/** @param {string} key @returns {Choice[]} */
const choicesForKey = (key) => [
  { kind: "Trace", name: key, address: href("trace", { key }) },
  { kind: "Find the timer", name: key, address: href("timers", { key }) },
];

/** @param {string} contains @returns {Promise<Choice[]>} */
async function matchingNames(contains) {
  const page = { contains, count: 5 };
  const [topics, groups] = await Promise.all([
    call("TopicService/ListTopics", { page, ordinary: true }).then(({ topics }) => topics, () => []),
    call("GroupService/ListGroups", { page }).then(({ groups }) => groups, () => []),
  ]);
  return [
    ...topics.map(({ name }) => ({ kind: "Topic", name, address: href("topic", { name }) })),
    ...groups.map(({ name }) => ({ kind: "Group", name, address: href("group", { name }) })),
  ];
}

export function search() {
  const list = h("ul", { id: "choices", role: "listbox", "aria-label": "Results", hidden: true, onmousedown: (event) => event.preventDefault() });
  const label = "Trace a key, or find a topic or group";
  const input = h("input", {
    ...{ id: "search", role: "combobox", "aria-label": label, "aria-controls": list.id, "aria-expanded": "false", "aria-keyshortcuts": "/" },
    ...{ placeholder: "Key, id, topic or group", autocomplete: "off", autocapitalize: "none", spellcheck: "false" },
    ...{ oninput: look, onfocus: look, onkeydown, onblur: () => offer([], 0) },
  });
  /** @type {Choice[]} */
  let choices = [];
  let [active, timer] = [0, 0];

  /** @param {Choice[]} offered @param {number} chosen */
  function offer(offered, chosen) {
    [choices, active, list.hidden] = [offered, chosen, offered.length === 0];
    /** @param {Choice} choice @param {number} i */
    const option = (choice, i) =>
      h("li", { id: `choice-${i}`, role: "option", "aria-selected": String(i === active), onclick: () => take(choice) }, muted(choice.kind), " ", span("", choice.name));
    replace(list, choices.map(option));
    input.ariaExpanded = String(!list.hidden);
    input.setAttribute("aria-activedescendant", list.hidden ? "" : `choice-${active}`);
  }

  function look() {
    const typed = input.value.trim();
    clearTimeout(timer);
    offer(typed ? choicesForKey(typed) : [], 0);
    if (!typed) return;
    timer = window.setTimeout(async () => {
      const names = await matchingNames(typed);
      if (choices[0]?.name === typed) offer([...choicesForKey(typed), ...names], active);
    }, typingPauseMs);
  }

  /** @param {Choice} choice */
  function take({ address }) {
    input.value = "";
    input.blur();
    location.hash = address;
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.isComposing) return;
    if (event.key === "Escape") input.blur();
    else if (choices.length === 0) return;
    else if (event.key === "Enter") take(choices[active]);
    else if (event.key === "ArrowDown") offer(choices, (active + 1) % choices.length);
    else if (event.key === "ArrowUp") offer(choices, (active + choices.length - 1) % choices.length);
    else return;
    event.preventDefault();
  }

  return h("div", { class: "finder", role: "search" }, icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"), list);
}

document.addEventListener("keydown", (event) => {
  const typing = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (event.key !== "/" || typing || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  document.getElementById("search")?.focus();
});
