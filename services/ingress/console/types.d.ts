/** The API's records by their names in schemas/openapi.json, such as `Api["Run"]`. */
type Api = import("./api-types.js").Schemas;

/** The response to a sign-in. Only the console uses it, so the OpenAPI document does not describe it. */
interface Session {
  csrf: string;
  organization: string;
  actor: string;
  role: Api["Role"];
  platformAdmin: boolean;
}

/** The values of a form, by the names of its fields. */
type FormValues = Record<string, string>;

/** An element's content. A string always becomes a text node. `false`, `null` and `undefined` are skipped. */
type Child = Node | string | number | false | null | undefined | Child[];

interface Visit {
  /** The path segments that follow the section's name. */
  names: string[];
  query: URLSearchParams;
  /** Aborts when the user leaves the page. */
  signal: AbortSignal;
}
