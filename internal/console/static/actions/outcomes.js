import { number } from "../lib/format.js";
import { badge, notice } from "../lib/parts.js";
import { firstRows } from "../lib/table.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Column } from "../lib/table.js" */
/** @typedef {{outcome: string, ok: boolean, error: string}} Outcome */

/** Counts outcomes, and keeps a bounded number of them to show, failures first. @template {Outcome} T */
export class Tally {
  /** @type {Map<string, number>} */
  counts = new Map();
  /** @type {T[]} */
  kept = [];
  total = 0;
  failed = 0;

  /** @param {T[]} outcomes */
  constructor(outcomes) {
    this.add(outcomes);
  }

  /** @param {T[]} outcomes */
  add(outcomes) {
    for (const { outcome, ok } of outcomes) {
      this.counts.set(outcome, (this.counts.get(outcome) ?? 0) + 1);
      this.total++;
      if (!ok) this.failed++;
    }
    this.kept = [...this.kept, ...outcomes].sort((a, b) => Number(a.ok) - Number(b.ok)).slice(0, 100);
  }

  get summary() {
    return [...this.counts].map(([outcome, n]) => `${number(n)} ${outcome}`).join(", ") || "nothing matches";
  }

  /** @param {Column<T>[]} columns @param {"preview" | "done"} stage @returns {Child} */
  view(columns, stage) {
    const done = stage === "done";
    const tone = this.failed > 0 ? "bad" : done ? "good" : "plain";
    const lead = !done ? "The outcome would be" : this.failed > 0 ? "Not all succeeded" : "Done";
    /** @type {Column<T>} */
    const outcome = ["Outcome", (row) => [badge(!row.ok ? "bad" : done ? "good" : "plain", row.outcome), row.error && ` ${row.error}`]];
    return [notice(tone, `${lead}: ${this.summary}.`), firstRows(this.kept, [...columns, outcome], this.total, done ? 100 : 8)];
  }
}
