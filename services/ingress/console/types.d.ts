/** A record of the API, as schemas/openapi.json describes it. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any
type Json = Record<string, any>;

/** Text always becomes a text node. What is false or missing is left out. */
type Child = Node | string | number | false | null | undefined | Child[];

interface Visit {
  /** The parts of the path after the page's own. */
  names: string[];
  query: URLSearchParams;
  /** Fires when the page is left. */
  signal: AbortSignal;
}
