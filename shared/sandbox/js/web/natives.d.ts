export type UrlPart =
  | "origin"
  | "protocol"
  | "username"
  | "password"
  | "host"
  | "hostname"
  | "port"
  | "pathname"
  | "search"
  | "hash";

/** The native functions that `src/web` adds to `host`. Each function reads a lone surrogate as U+FFFD. */
export interface WebNatives {
  encodeUtf8(text: string): Uint8Array;
  /** Keeps a byte order mark. Invalid bytes become U+FFFD or, if `fatal`, make the result undefined. */
  decodeUtf8(bytes: Uint8Array, fatal: false): string;
  decodeUtf8(bytes: Uint8Array, fatal: boolean): string | undefined;
  /** Returns the normalized URL, or undefined if it is invalid. */
  parseUrl(input: string, base?: string): string | undefined;
  urlPart(href: string, part: UrlPart): string | undefined;
  /** Returns the changed URL, or undefined if the value is invalid for the part. */
  withUrlPart(href: string, part: UrlPart, value: string): string | undefined;
  parseQuery(query: string): [string, string][];
  /** Escapes one name or value of a query string. */
  escapeQuery(text: string): string;
  /** Returns a SHA digest, or an HMAC if there is a key. */
  hash(name: string, data: Uint8Array, key?: Uint8Array): ArrayBuffer;
}
