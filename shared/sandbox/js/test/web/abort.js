import { equal, same, throws } from "../assert.js";

export default {
  "a signal aborts once": async () => {
    const controller = new AbortController();
    const { signal } = controller;
    const calls = [];
    signal.onabort = () => calls.push("replaced");
    signal.addEventListener("abort", (event) => calls.push(event.type, event.target === signal));
    signal.onabort = () => calls.push("handler");
    signal.throwIfAborted();
    controller.abort();
    controller.abort("again");
    equal([calls, signal.aborted, signal.reason instanceof DOMException], [["handler", "abort", true], true, true]);
    same(throws("AbortError", () => signal.throwIfAborted()), signal.reason);
    equal([AbortSignal.abort(null).aborted, AbortSignal.abort(null).reason], [true, null]);
    throws("TypeError", () => new AbortSignal());
    throws("TypeError", () => AbortSignal.timeout("soon"));
  },
  "any follows the first signal to abort": async () => {
    const [first, second] = [new AbortController(), new AbortController()];
    const any = AbortSignal.any([AbortSignal.any([first.signal, second.signal]), second.signal]);
    let calls = 0;
    any.onabort = () => calls++;
    second.abort("second");
    first.abort("first");
    equal([any.reason, calls, AbortSignal.any([first.signal, second.signal]).reason], ["second", 1, "first"]);
    throws("TypeError", () => AbortSignal.any([{}]));
  },
  "listeners are added once and can be removed": async () => {
    const target = new EventTarget();
    const controller = new AbortController();
    const calls = [];
    const plain = () => calls.push("plain");
    const removed = () => calls.push("removed");
    target.addEventListener("a", plain);
    target.addEventListener("a", plain);
    target.addEventListener("a", () => target.removeEventListener("a", removed));
    target.addEventListener("a", removed);
    target.addEventListener("a", { handleEvent: () => calls.push("once") }, { once: true });
    target.addEventListener("a", () => calls.push("signal"), { signal: controller.signal });
    target.addEventListener("b", () => calls.push("other"));
    target.dispatchEvent(new Event("a"));
    controller.abort();
    target.dispatchEvent(new Event("a"));
    equal(calls, ["plain", "once", "signal", "plain"]);
  },
  "a listener can cancel and stop an event": async () => {
    const target = new EventTarget();
    let reached = false;
    target.addEventListener("a", (event) => {
      event.preventDefault();
      event.stopImmediatePropagation();
    });
    target.addEventListener("a", () => (reached = true));
    const results = [true, false].map((cancelable) => target.dispatchEvent(new Event("a", { cancelable })));
    equal([results, reached], [[false, true], false]);
  },
};
