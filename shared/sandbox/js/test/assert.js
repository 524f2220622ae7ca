const show = (value) =>
  JSON.stringify(value, (key, item) => {
    if (ArrayBuffer.isView(item)) return [...item];
    return item === undefined ? "(undefined)" : item;
  });

/** Compares two values as JSON, with typed arrays as lists. */
export function equal(actual, expected) {
  if (show(actual) !== show(expected)) throw new Error(`expected ${show(expected)}, got ${show(actual)}`);
}

export function same(actual, expected) {
  if (!Object.is(actual, expected)) throw new Error(`expected the very value ${expected}, got ${actual}`);
}

/** Asserts that `action` throws an error with this name, and returns the error. */
export function throws(name, action) {
  try {
    action();
  } catch (error) {
    if (error.name === name) return error;
    throw new Error(`expected a ${name} from ${action}, got ${error}`, { cause: error });
  }
  throw new Error(`expected a ${name} from ${action}`);
}

/** Asserts that `promise` rejects with an error with this name, and returns the error. */
export async function rejects(name, promise) {
  const [{ status, reason }] = await Promise.allSettled([promise]);
  if (status !== "rejected" || reason.name !== name) throw new Error(`expected a ${name}, got ${reason ?? status}`);
  return reason;
}
