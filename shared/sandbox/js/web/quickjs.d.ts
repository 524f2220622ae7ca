// Declares the globals that QuickJS has beyond ECMAScript.

declare class DOMException extends Error {
  constructor(message?: string, name?: string);
  readonly code: number;
}

declare function queueMicrotask(callback: () => void): void;
