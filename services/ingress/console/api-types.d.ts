// The types of the console's calls. They are derived from openapi.d.ts, which `npm run api-types` generates from
// schemas/openapi.json. The console writes a path as a list of segments, such as ["runs", id, "steps"].
import type { components, paths } from "./openapi.js";

export type Schemas = components["schemas"];

export type WriteMethod = "POST" | "PUT" | "PATCH" | "DELETE";
type Method = "GET" | WriteMethod;

/** Turns "runs/{run}/steps" into ["runs", string, "steps"]. */
type Split<Text> = Text extends `${infer First}/${infer Rest}` ? [Segment<First>, ...Split<Rest>] : [Segment<Text>];
type Segment<Text> = Text extends `{${string}}` ? string : Text;

/** Each route that accepts the method, as its segments and its OpenAPI operation. */
type Routes<M extends Method> = {
  [Template in keyof paths]: paths[Template] extends Record<Lowercase<M>, infer Operation>
    ? { path: Template extends `/v1/${infer Rest}` ? Split<Rest> : never; operation: Operation }
    : never;
}[keyof paths];

/** Includes `true` if a path can be that of a route. A segment can be a union, such as "pause" | "resume". */
type Fits<Given, Wanted> = [Given, Wanted] extends [
  [infer Part, ...infer Rest],
  [infer WantedPart, ...infer WantedRest],
]
  ? Part extends WantedPart
    ? Fits<Rest, WantedRest>
    : false
  : [Given, Wanted] extends [[], []]
    ? true
    : false;

type OperationOf<Route, Given> = Route extends { path: infer Wanted; operation: infer Operation }
  ? true extends Fits<Given, Wanted>
    ? Operation
    : never
  : never;

type JsonOf<Message> = Message extends { content: { "application/json": infer Value } } ? Value : never;
type SuccessOf<Operation> = Operation extends { responses: infer All }
  ? JsonOf<All[keyof All & (200 | 201 | 202)]>
  : never;
type QueryOf<Operation> = Operation extends { parameters: { query?: infer Fields } } ? NonNullable<Fields> : never;
type BodyOf<Operation> = Operation extends { requestBody?: infer Message }
  ? [NonNullable<Message>] extends [never]
    ? Record<string, never>
    : JsonOf<Message>
  : never;

/** A parameter that is null is left out of the URL. */
type Nullable<Fields> = { [Name in keyof Fields]: Fields[Name] | null };

export type Get = <const Path extends Routes<"GET">["path"]>(
  path: Path,
  query?: Nullable<QueryOf<OperationOf<Routes<"GET">, Path>>>,
) => Promise<SuccessOf<OperationOf<Routes<"GET">, Path>>>;

export type Mutate = <const Path extends Routes<M>["path"], M extends WriteMethod = "POST">(
  path: Path,
  body?: BodyOf<OperationOf<Routes<M>, Path>>,
  method?: M,
) => Promise<SuccessOf<OperationOf<Routes<M>, Path>>>;
