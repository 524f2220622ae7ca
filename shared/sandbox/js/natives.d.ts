// Implemented in src/natives.rs. Times are milliseconds since 1970, and durations are milliseconds.

export interface Natives {
  /** Calls are numbered in order. Each throws if the step is called wrongly. */
  callRun(name: string, idempotent: boolean, retries?: number, backoff?: number, timeout?: number): number;
  callSleep(name: string, time: number, relative: boolean): number;
  /** The try whose code is running has ended with this JSON text, or with this encoded error. */
  returned(json?: string): void;
  threw(error: string): void;
  /** The workflow's function has. */
  completed(json?: string): void;
  failed(error: string): void;
  /** Asks for `resume` to be called on behalf of this try. */
  defer(owner: number): void;

  stepKey(call: number): string;
  namedKey(name: string): string;
  now(): number;
  random(): number;
  randomBytes(count: number): Uint8Array<ArrayBuffer>;
  log(level: "debug" | "info" | "warn" | "error", text: string): void;

  startTimer(milliseconds: number): number;
  request(method: string, url: string, headers: [string, string][], body: Uint8Array | undefined, redirect: string): number;
  read(operation: number, all: boolean): void;
  cancel(operation: number): void;

  /** Each throws a TypeError that says what is wrong. */
  parseDuration(text: string): number;
  checkWorkflowName(name: string): void;
  checkEventName(name: string): void;

  /** A built-in module's exports. `load` remembers what `importNow` gave. */
  importNow(path: string): unknown;
  // eslint-disable-next-line @typescript-eslint/no-explicit-any
  load(path: string): any;
}
