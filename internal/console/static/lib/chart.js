import { div, h, patch, span, svg } from "./dom.js";
import { duration } from "./format.js";

const [width, height] = [600, 150];

/** @param {number} most @param {number} base 1000, or 1024 for bytes. @returns {number} A round number above it. */
function ceiling(most, base) {
  const unit = base ** Math.floor(Math.log(Math.max(most, 1)) / Math.log(base));
  return unit * ([2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600].find((step) => step * unit >= most) ?? base);
}

/**
 * A chart of recent values. Its legend has the newest, or those under the pointer.
 * @param {{title: string, names: string[], format: (value: number) => string, base?: number}} options
 */
export function chart({ title, names, format, base = 1000 }) {
  const [legend, plot] = [div("legend"), h("div", { class: "plot", onpointermove: point, onpointerleave: point })];
  /** @type {number[][]} */
  let series = names.map(() => []);
  let [step, slots, pointedBack] = [1, 60, -1];

  /** @param {PointerEvent} event */
  function point(event) {
    const box = plot.querySelector("svg")?.getBoundingClientRect();
    const inside = box && event.type === "pointermove";
    pointedBack = inside ? Math.min(Math.max(Math.round(((box.right - event.clientX) / box.width) * slots), 0), series[0].length - 1) : -1;
    draw();
  }

  function draw() {
    const top = ceiling(Math.max(0, ...series.flat()), base);
    /** @param {number} back */
    const x = (back) => (width * (1 - back / slots)).toFixed(1);
    const lines = series.map((values, i) => {
      const line = values.map((value, at) => `${x(values.length - 1 - at)},${(height * (1 - value / top)).toFixed(1)}`).join(" ");
      const area = `${x(values.length - 1)},${height} ${line} ${width},${height}`;
      return svg("g", { class: `series-${i}` }, svg("polygon", { points: area }), svg("polyline", { points: line }));
    });
    const grid = svg("path", { class: "grid", d: [0, height / 2, height].map((y) => `M0 ${y}H${width}`).join("") });
    const pointer = pointedBack >= 0 && svg("path", { class: "pointer", d: `M${x(pointedBack)} 0V${height}` });
    patch(plot, [
      div("scale", [top, top / 2, 0].map((value) => span("", format(value)))),
      svg("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": "true" }, grid, lines, pointer),
      div("times", span("", `${duration(slots * step)} ago`), span("", pointedBack > 0 ? `at ${duration(pointedBack * step)} ago` : ""), span("", "now")),
    ]);
    const shown = series.map((values) => values.at(-1 - Math.max(pointedBack, 0)));
    patch(legend, names.map((name, i) => span(`series-${i}`, name, h("strong", {}, shown[i] === undefined ? "–" : format(shown[i])))));
  }

  draw();
  return {
    element: h("section", { class: "card chart", "aria-label": title }, h("header", {}, h("h2", {}, title), legend), plot),
    /** @param {number[][]} values For each name, oldest first. @param {number} stepSeconds */
    update(values, stepSeconds) {
      const perMinute = 60 / stepSeconds;
      [series, step, slots] = [values, stepSeconds, Math.max(Math.ceil(values[0].length / perMinute), 1) * perMinute];
      draw();
    },
  };
}
