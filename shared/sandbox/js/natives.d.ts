// The native functions, which `src` implements in Rust. Times are milliseconds since 1970, and durations are
// milliseconds.

export interface Natives {
  /**
   * Each `call` function registers a step call and returns its number. Calls are numbered in order. The functions throw
   * if the step is called wrongly.
   */
  callRun(
    name: string,
    options?: {
      idempotent?: boolean;
      undo: boolean;
      retries?: number;
      backoff?: number;
      timeout?: number;
      rateLimit?: string;
      /** This is set for a step that a worker runs. */
      task?: { queue: string; input?: string; heartbeat?: number };
    },
  ): number;
  callSleep(name: string, time: number, relative: boolean): number;
  callWaitForSignal(name: string, timeout?: number): number;
  /** `match`, `data`, `options` and `body` are JSON text. */
  callWaitForEvent(name: string, event: string, match: string, timeout?: number): number;
  callApproval(name: string, message: string, data?: string, timeout?: number): number;
  callChild(name: string, workflow: string, options: string, awaited: boolean): number;
  callEmit(name: string, event: string, body?: string): number;
  callSignal(name: string, id: string, isRunId: boolean, signal: string, body?: string): number;
  callRespond(name: string, response: string): number;
  /** Notifies the engine that an attempt has read its abort signal. */
  signalTaken(handle: number): void;
  /** These report that the running attempt has ended with this JSON text, or with this encoded error. */
  returned(json?: string): void;
  threw(error: string): void;
  /** These report that the workflow's function has ended with this JSON text, or with this encoded error. */
  completed(json?: string): void;
  failed(error: string): void;
  /** Asks the engine to call `resume` on behalf of this attempt. */
  defer(owner: number): void;

  continueAsNew(json?: string): void;
  upsertMemo(json: string): void;
  /** Returns the history's event count, its size in bytes, and 1 if continuing as new is suggested. */
  growth(): [number, number, number];
  onUpdate(name: string): void;
  /** Reports that a query handler or an update validator has ended with this JSON text, or with this encoded error. */
  answered(json?: string, error?: string): void;
  updated(id: string, json?: string, error?: string): void;

  stepKey(call: number): string;
  namedKey(name: string): string;
  /** Returns whether the run started on 0.1.0, in which case its code must get the results that 0.1.0 returned. */
  beganOnFirstRelease(): boolean;
  /** Compares two strings. Returns undefined for a locale that cannot be parsed. */
  collate(left: string, right: string, locale: string, options: object): number | undefined;
  logRejection(error: string): void;
  now(): number;
  random(): number;
  randomBytes(count: number): Uint8Array<ArrayBuffer>;
  log(level: "debug" | "info" | "warn" | "error", text: string): void;

  startTimer(milliseconds: number): number;
  request(method: string, url: string, headers: [string, string][], body: Uint8Array | undefined, redirect: string): number;
  /**
   * Works like `request`, but accepts the arguments of `fetch`. Unless they are all plain values and clearly valid, it
   * sends nothing and returns undefined.
   */
  requestPlainly(input: unknown, init: unknown): number | undefined;
  /** Returns a response's body if the whole body has arrived. */
  takeBody(operation: number): Uint8Array | undefined;
  read(operation: number, all: boolean): void;
  cancel(operation: number): void;
  readSecret(name: string): number;
  /** Hides the secrets that the run has read. */
  mask(text: string): string;
  /** Returns whether the run has read any secret. */
  hasSecrets(): boolean;
  readState(key: string): number;
  /** Sets a key, or deletes the key if `json` is absent. */
  setState(key: string, json?: string): void;
  addToState(key: string, delta: number): void;

  /** These two throw a TypeError that says what is wrong. */
  parseDuration(text: string): number;
  checkDefinition(json: string): void;

  /** These return a built-in module's exports. `load` caches the result of `importNow`. */
  importNow(path: string): unknown;
  // eslint-disable-next-line @typescript-eslint/no-explicit-any
  load(path: string): any;
}
