/** The API's records by their names in schemas/openapi.json, such as `Api["Run"]`. */
type Api = import("./api-types.js").Schemas;

/** The answer to a sign-in. It is the console's own, so the OpenAPI document does not describe it. */
interface Session {
  csrf: string;
  organization: string;
  actor: string;
  role: Api["Role"];
  platformAdmin: boolean;
}

/** The values of a form, by the names of its fields. */
type FormValues = Record<string, string>;

/** Text always becomes a text node. What is false or missing is left out. */
type Child = Node | string | number | false | null | undefined | Child[];

interface Visit {
  /** The parts of the path after the page's own. */
  names: string[];
  query: URLSearchParams;
  /** Fires when the page is left. */
  signal: AbortSignal;
}
