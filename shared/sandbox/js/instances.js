// Finds the data that JSON would lose from an object that is not plain. An instance whose data is all in public fields
// may be stored: it loses only its methods, and calling a missing method fails loudly.

/** @typedef {{ what: string, key?: string | symbol }} Loss */

/**
 * @typedef {object} Inheritance
 * @property {Loss[]} data the getters and values that instances get from their prototypes
 * @property {boolean} hasMethods
 */

/** Matches a use of a private member that is not a call. */
const PRIVATE_FIELD = /\bthis\.(#[\p{ID_Continue}$]+)(?![\p{ID_Continue}$]|\s*\()/u;
/**
 * A regular expression's match has these properties. They may be lost, since a match is nearly always used as a list.
 */
const MATCH_PROPERTIES = ["index", "input"];

/** @type {WeakMap<object, Inheritance>} */
const inheritanceCache = new WeakMap();

/**
 * @param {any} object
 * @returns {Loss | undefined}
 */
export function findLoss(object) {
  const { data, hasMethods } = inheritanceOf(Object.getPrototypeOf(object));
  const inherited = data.find(({ key }) => key === undefined || !Object.hasOwn(object, key));
  if (inherited) return inherited;

  /** @param {string | symbol} key */
  const holdsData = (key) => object[key] !== undefined && typeof object[key] !== "function";
  if (Array.isArray(object)) {
    const key = Object.keys(object).find(
      (key) => !/^\d+$/.test(key) && !MATCH_PROPERTIES.includes(key) && holdsData(key),
    );
    return key === undefined ? undefined : { what: "an array's named property", key };
  }
  const keys = Reflect.ownKeys(object);
  /** @param {string | symbol} key */
  const isHidden = (key) => typeof key === "symbol" || !Object.prototype.propertyIsEnumerable.call(object, key);
  const key = keys.find((key) => isHidden(key) && holdsData(key));
  if (key !== undefined) return { what: `a hidden property of ${className(object)}`, key };
  // Such an instance has its state in a closure or a WeakMap. Compilers also turn private fields into WeakMaps.
  if (keys.length === 0 && hasMethods) return { what: `an instance of ${className(object)} with no public fields` };
  return undefined;
}

/** @type {(prototype: any) => Inheritance} */
function inheritanceOf(prototype) {
  if (prototype === null || prototype === Object.prototype || prototype === Array.prototype) {
    return { data: [], hasMethods: false };
  }
  const cached = inheritanceCache.get(prototype);
  if (cached) return cached;

  const parent = inheritanceOf(Object.getPrototypeOf(prototype));
  /** @type {Inheritance} */
  const own = { data: [], hasMethods: parent.hasMethods };
  for (const [key, { get, value, enumerable }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
    if (get) own.data.push({ what: `a getter of ${className(prototype)}`, key });
    else if (typeof value === "function") own.hasMethods ||= key !== "constructor";
    else if (enumerable && value !== undefined) own.data.push({ what: "an inherited property", key });
  }
  // Only a class's source text reveals its private fields.
  const type = Object.getOwnPropertyDescriptor(prototype, "constructor")?.value;
  const field = typeof type === "function" ? PRIVATE_FIELD.exec(Function.prototype.toString.call(type)) : null;
  if (field) own.data.push({ what: `the private field ${field[1]} of ${className(prototype)}` });
  own.data.push(...parent.data);
  inheritanceCache.set(prototype, own);
  return own;
}

/** @param {any} object */
const className = (object) => object.constructor?.name || "a class";
