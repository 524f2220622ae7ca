import { host } from "../host.js";
import { downloadOf, resultOf, send } from "../operations.js";
import { readWhole, takeContent } from "./body.js";
import { listHeaders } from "./headers.js";
import { Request, signalOf } from "./request.js";
import { forbidsBody, frozenResponse } from "./response.js";

/** @import { AbortSignal } from "./abort.js" */
/** @import { Response } from "./response.js" */
/** @import { Exchange } from "../operations.js" */

/**
 * Settles as `start()` does, unless the signal aborts first.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => T | Promise<T>} start
 * @returns {Promise<T>}
 */
function unlessAborted(signal, start) {
  return new Promise((resolve, reject) => {
    if (signal.aborted) throw signal.reason;
    const giveUp = () => reject(signal.reason);
    signal.addEventListener("abort", giveUp);
    Promise.resolve(start())
      .finally(() => signal.removeEventListener("abort", giveUp))
      .then(resolve, reject);
  });
}

/**
 * Lets a signal abort an exchange until its body has ended. An abort between two reads also frees the connection.
 * @param {Exchange} exchange
 * @param {AbortSignal} signal
 * @returns {Exchange}
 */
function abortable(exchange, signal) {
  const release = () => signal.removeEventListener("abort", abort);
  const abort = () => {
    release();
    exchange.abort();
  };
  /**
   * @template T
   * @param {() => Promise<T>} start
   * @param {(value: T) => boolean} isLast
   */
  const wait = async (start, isLast) => {
    let ended = true;
    try {
      const value = await unlessAborted(signal, start);
      ended = isLast(value);
      return value;
    } finally {
      if (ended) release();
    }
  };
  signal.addEventListener("abort", abort);
  return {
    head: wait(() => exchange.head, () => false),
    read: () => wait(exchange.read, (piece) => !piece),
    readAll: () => wait(exchange.readAll, () => true),
    abort,
  };
}

/**
 * @param {unknown} input
 * @param {import("./request.js").RequestInit | null} [init]
 * @returns {Promise<Response>}
 */
export function fetch(input, init) {
  try {
    // Simple requests take a fast path that creates no Request object.
    const id = host.requestPlainly(input, init);
    return id === undefined ? fetchWithRequest(input, init) : resultOf(id).then((head) => responseTo(id, head));
  } catch (error) {
    return Promise.reject(error);
  }
}

/** @type {(id: number, head: import("../operations.js").Head) => Response} */
function responseTo(id, head) {
  if (!forbidsBody(head.status)) return frozenResponse("basic", head, host.takeBody(id) ?? downloadOf(id));
  host.cancel(id);
  return frozenResponse("basic", head, null);
}

/** @type {(...values: Parameters<typeof fetch>) => Promise<Response>} */
async function fetchWithRequest(input, init) {
  const request = new Request(input, init);
  const signal = signalOf(request);
  const content = takeContent(request);
  let body;
  // Only a stream is awaited: any other request must be sent before `fetch` returns.
  if (content instanceof Uint8Array) body = content;
  else if (content) body = await (signal ? unlessAborted(signal, () => readWhole(content)) : readWhole(content));
  if (signal?.aborted) throw signal.reason;

  const { method, url, redirect } = request;
  const sent = send({ method, url, headers: listHeaders(request.headers), body, redirect });
  const exchange = signal ? abortable(sent, signal) : sent;
  const head = await exchange.head;
  const empty = method === "HEAD" || forbidsBody(head.status);
  if (empty) exchange.abort();
  return frozenResponse("basic", head, empty ? null : exchange);
}
