import js from "@eslint/js";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default [
  js.configs.recommended,
  {
    // tsc knows the browser's names.
    files: ["**/console/**/*.js"],
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message: "Build elements with lib/dom.js." }))],
      "no-undef": "off",
      "prefer-const": ["error", { destructuring: "all" }],
    },
  },
];
