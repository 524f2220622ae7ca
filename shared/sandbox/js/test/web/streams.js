import { equal, rejects, same, throws } from "../assert.js";

async function collect(stream) {
  const chunks = [];
  for await (const chunk of stream) chunks.push(chunk);
  return chunks;
}

async function settle() {
  for (let turn = 0; turn < 100; turn++) await null;
}

/** Returns an endless stream of 1, 2, 3… and a record of the calls to its source. */
function counter(strategy) {
  const seen = { pulls: 0, cancels: [] };
  const source = { pull: (queue) => queue.enqueue(++seen.pulls), cancel: (reason) => seen.cancels.push(reason) };
  return [new ReadableStream(source, strategy), seen];
}

/** Returns a stream and its controller. */
function manual(strategy) {
  let controller;
  return [new ReadableStream({ start: (given) => (controller = given) }, strategy), controller];
}

export default {
  "queued chunks come before the end": async () => {
    const [stream, controller] = manual({ highWaterMark: 5, size: (chunk) => chunk.length });
    controller.enqueue("ab");
    controller.enqueue("c");
    equal(controller.desiredSize, 2);
    controller.close();
    throws("TypeError", () => controller.enqueue("d"));
    throws("TypeError", () => controller.close());
    equal([await collect(stream), stream.locked, controller.desiredSize], [["ab", "c"], false, 0]);
  },
  "a source is pulled only up to the high-water mark": async () => {
    for (const highWaterMark of [0, 1, 3]) {
      const [stream, seen] = counter({ highWaterMark });
      await settle();
      equal(seen.pulls, highWaterMark);
      equal(await stream.getReader().read(), { value: 1, done: false });
      await settle();
      equal(seen.pulls, highWaterMark + 1);
    }
    throws("RangeError", () => counter({ highWaterMark: -1 }));
  },
  "pulls wait for start and for each other": async () => {
    const log = [];
    const slow = async (name) => {
      log.push(name);
      await settle();
      log.push("done");
    };
    const pull = (controller) => slow("pull").then(() => controller.enqueue(0));
    const reader = new ReadableStream({ start: () => slow("start"), pull }, { highWaterMark: 0 }).getReader();
    await Promise.all([reader.read(), reader.read()]);
    equal(log, ["start", "done", "pull", "done", "pull", "done"]);
  },
  "an error reaches every read": async () => {
    const error = new RangeError("broken");
    const stream = new ReadableStream({ pull: () => Promise.reject(error) });
    same(await rejects("RangeError", collect(stream)), error);
    await rejects("RangeError", stream.cancel());
    const reader = stream.getReader();
    await rejects("RangeError", reader.read());
    await rejects("RangeError", reader.closed);
    throws("RangeError", () => manual({ size: () => -1 })[1].enqueue(1));
  },
  "one reader at a time": async () => {
    const [stream, controller] = manual();
    const reader = stream.getReader();
    throws("TypeError", () => stream.getReader());
    await rejects("TypeError", stream.cancel());
    const waiting = reader.read();
    reader.releaseLock();
    for (const promise of [waiting, reader.read(), reader.closed]) await rejects("TypeError", promise);
    controller.enqueue(1);
    equal((await stream.getReader().read()).value, 1);
  },
  "cancelling ends the reads that wait": async () => {
    const reader = manual()[0].getReader();
    const waiting = reader.read();
    await reader.cancel();
    equal([(await waiting).done, await reader.closed], [true, undefined]);
  },
  "leaving a loop cancels, unless that is prevented": async () => {
    const [stream, seen] = counter();
    for await (const chunk of stream.values({ preventCancel: true })) if (chunk === 2) break;
    equal(seen.cancels, []);
    for await (const chunk of stream) if (chunk === 3) break;
    equal([seen.cancels, stream.locked], [[undefined], false]);
  },
  "tee gives both branches everything": async () => {
    const [left, right] = ReadableStream.from([1, Promise.resolve(2), 3]).tee();
    equal([await collect(left), await collect(right)], [[1, 2, 3], [1, 2, 3]]);
    const [stream, controller] = manual();
    const branches = stream.tee();
    controller.error(new RangeError("broken"));
    for (const branch of branches) await rejects("RangeError", collect(branch));
  },
  "tee cancels its source when both branches have": async () => {
    const [stream, seen] = counter();
    const [left, right] = stream.tee();
    const first = left.cancel("left");
    const reader = right.getReader();
    equal([(await reader.read()).value, (await reader.read()).value, seen.cancels], [1, 2, []]);
    await Promise.all([first, reader.cancel("right")]);
    equal(seen.cancels, [["left", "right"]]);
  },
  "from closes its iterator on cancel": async () => {
    let closed = false;
    async function* numbers() {
      try {
        yield 1;
      } finally {
        closed = true;
      }
    }
    const reader = ReadableStream.from(numbers()).getReader();
    await reader.read();
    await reader.cancel();
    equal(closed, true);
    throws("TypeError", () => ReadableStream.from(1));
  },
};
