// Converts bodies to and from streams. This is separate from body.js so that most requests never load the stream
// classes.
import { concat } from "./bytes.js";
import { ReadableStream, isDisturbed } from "./streams.js";

export { isDisturbed };

/** @param {Uint8Array | import("./body.js").Download} content */
export function toStream(content) {
  if (content instanceof Uint8Array) return ReadableStream.from(content.length > 0 ? [content] : []);
  return new ReadableStream(
    {
      async pull(controller) {
        const piece = await content.read();
        if (piece) controller.enqueue(piece);
        else controller.close();
      },
      cancel: () => content.abort(),
    },
    { highWaterMark: 0 },
  );
}

/** Returns an already consumed stream, for a body that was read without a stream. */
export function consumedStream() {
  const stream = new ReadableStream();
  stream.getReader().cancel();
  return stream;
}

/** @param {AsyncIterable<unknown>} source a body that the user passed */
export function adopt(source) {
  if (!(source instanceof ReadableStream)) return ReadableStream.from(source);
  if (source.locked || isDisturbed(source)) throw new TypeError("The body's stream is locked or has been read");
  return source;
}

/**
 * Reads a stream to its end, and returns its bytes. The stream stays locked.
 * @param {ReadableStream} stream stays locked
 */
export async function drain(stream) {
  const reader = stream.getReader();
  const pieces = [];
  for (let next = await reader.read(); !next.done; next = await reader.read()) {
    if (!(next.value instanceof Uint8Array)) throw new TypeError("A body's stream must give Uint8Array chunks");
    // The source may fill the same buffer again.
    pieces.push(next.value.slice());
  }
  return concat(pieces);
}
