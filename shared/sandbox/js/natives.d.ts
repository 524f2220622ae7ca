// Implemented in src/natives.rs, asks.rs and run.rs. Times are milliseconds since 1970, and durations are milliseconds.

export interface Natives {
  /** Calls are numbered in order. Each throws if the step is called wrongly. */
  callRun(
    name: string,
    options?: {
      idempotent?: boolean;
      undo: boolean;
      retries?: number;
      backoff?: number;
      timeout?: number;
      rateLimit?: string;
      /** For a step that a worker carries out. */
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
  signalTaken(handle: number): void;
  /** The try whose code is running has ended with this JSON text, or with this encoded error. */
  returned(json?: string): void;
  threw(error: string): void;
  /** The workflow's function has. */
  completed(json?: string): void;
  failed(error: string): void;
  /** Asks for `resume` to be called on behalf of this try. */
  defer(owner: number): void;

  continueAsNew(json?: string): void;
  upsertMemo(json: string): void;
  /** The history's events and bytes, and 1 if continuing as new is suggested. */
  growth(): [number, number, number];
  onUpdate(name: string): void;
  /** A query or a validator has, with this JSON text or this encoded error. */
  answered(json?: string, error?: string): void;
  updated(id: string, json?: string, error?: string): void;

  stepKey(call: number): string;
  namedKey(name: string): string;
  /** Then the code must get the answers that 0.1.0 gave. */
  beganOnFirstRelease(): boolean;
  /** Gives nothing for a locale that it cannot read. */
  collate(one: string, other: string, locale: string, options: object): number | undefined;
  logRejection(error: string): void;
  now(): number;
  random(): number;
  randomBytes(count: number): Uint8Array<ArrayBuffer>;
  log(level: "debug" | "info" | "warn" | "error", text: string): void;

  startTimer(milliseconds: number): number;
  request(method: string, url: string, headers: [string, string][], body: Uint8Array | undefined, redirect: string): number;
  /** As `request` with the arguments of `fetch`. It sends nothing unless they are all plain, and plainly valid. */
  requestPlainly(input: unknown, init: unknown): number | undefined;
  /** A response's body, if all of it has come. */
  takeBody(operation: number): Uint8Array | undefined;
  read(operation: number, all: boolean): void;
  cancel(operation: number): void;
  readSecret(name: string): number;
  /** Hides the secrets that the run has read. */
  mask(text: string): string;
  /** Whether the run has read any. */
  hasSecrets(): boolean;
  readState(key: string): number;
  /** With no JSON text, it deletes the key. */
  setState(key: string, json?: string): void;
  addToState(key: string, delta: number): void;

  /** Each throws a TypeError that says what is wrong. */
  parseDuration(text: string): number;
  checkDefinition(json: string): void;

  /** A built-in module's exports. `load` remembers what `importNow` gave. */
  importNow(path: string): unknown;
  // eslint-disable-next-line @typescript-eslint/no-explicit-any
  load(path: string): any;
}
