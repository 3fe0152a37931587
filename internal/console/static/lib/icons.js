import { svg } from "./dom.js";

const ring = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0";

// Strokes on a grid of 24 by 24.
const paths = {
  overview: "M3 13h4l3-8 4 14 3-6h4",
  topics: "M12 3l9 5-9 5-9-5zM3 12l9 5 9-5M3 16l9 5 9-5",
  groups: "M5 8a4 4 0 1 0 8 0a4 4 0 1 0-8 0M2 21a7 6 0 0 1 14 0M16 4.5a4 4 0 0 1 0 7M19 15.5q3 2 3 5.5",
  trace: "M3 6a2 2 0 1 0 4 0a2 2 0 1 0-4 0M17 18a2 2 0 1 0 4 0a2 2 0 1 0-4 0M7 6h9a3 3 0 0 1 0 6H8a3 3 0 0 0 0 6h9",
  letters: "M21 11V5H3v14h9M3 6l9 7 9-7M16 15l5 5M21 15l-5 5",
  timers: `${ring}M12 7v5l3 2`,
  transactions: "M4 8h16l-4-4M20 16H4l4 4",
  exchanges: "M3 12h18M18 9l3 3-3 3M7 12c5 0 3-8 9-8h3M7 12c5 0 3 8 9 8h3",
  queues: "M3 6h18v12H3zM9 6v12M15 6v12",
  nodes: "M3 4h18v7H3zM3 13h18v7H3zM7 7.5h.1M7 16.5h.1",
  disk: "M4 6a8 3 0 1 0 16 0a8 3 0 1 0-16 0v12a8 3 0 0 0 16 0V6M4 12a8 3 0 0 0 16 0",
  limits: "M5 19a9 9 0 1 1 14 0M12 14l4-5",
  users: "M3 15a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0M11 12l9-9M16 7l3 3",
  audit: "M5 3h14v18H5zM9 8h6M9 12h6M9 16h3",
  search: "M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l5 5",
  menu: "M4 6h16M4 12h16M4 18h16",
  theme: "M20 14a8.5 8.5 0 1 1-10-10a7 7 0 0 0 10 10",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  good: `${ring}M8 12l3 3 5-6`,
  plain: `${ring}M12 11v5M12 8v.1`,
  warn: "M12 4l9.5 16h-19zM12 10v4M12 17v.1",
  bad: `${ring}M12 7v6M12 16.5v.1`,
};

/** @typedef {keyof typeof paths} Icon */

/** @param {Icon} name */
export const icon = (name) => svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: paths[name] }));
