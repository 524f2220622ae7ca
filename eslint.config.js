import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import typescript from "typescript-eslint";

// What the sandbox gives a workflow beyond ECMAScript.
const sandboxGlobals = `
  AbortController AbortSignal Blob DOMException Event EventTarget File FormData Headers ReadableStream Request Response
  TextDecoder TextEncoder URL URLSearchParams atob btoa clearInterval clearTimeout console crypto fetch queueMicrotask
  setInterval setTimeout structuredClone`;

export default defineConfig(
  globalIgnores(["**/target/", "**/.stepwell/", "**/dist/", "services/ingress/console/openapi.d.ts"]),
  js.configs.recommended,
  { files: ["**/*.ts"], extends: [typescript.configs.recommended] },
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  // `tsc` checks the names in the sandbox's own modules and in the console.
  { files: ["shared/sandbox/js/**", "services/ingress/console/**"], ignores: ["shared/sandbox/js/test/**"], rules: { "no-undef": "off" } },
  {
    ignores: ["shared/sandbox/js/web/**"],
    languageOptions: { globals: Object.fromEntries(sandboxGlobals.match(/\w+/g).map((name) => [name, "readonly"])) },
  },
);
