// FormData as the bytes of a body, and back.
import { host } from "../host.js";
import { File, blobBytes } from "./blob.js";
import { concat, find } from "./bytes.js";
import { FormData } from "./form-data.js";

/** @param {string} text */
const withCrLf = (text) => text.replace(/\r\n?|\n/g, "\r\n");

/** @param {string} name */
const escapeName = (name) => name.replace(/["\r\n]/g, encodeURIComponent);

/** @param {string} name */
const unescapeName = (name) => name.replace(/%(?:22|0D|0A)/gi, decodeURIComponent);

const malformed = () => new TypeError("The body is not valid multipart/form-data");

/**
 * @param {FormData} form
 * @returns {[content: Uint8Array, type: string]}
 */
export function encodeMultipart(form) {
  const boundary = `----form-${host.randomBytes(16).toHex()}`;
  /** @type {Uint8Array[]} */
  const pieces = [];
  for (const [name, value] of form) {
    const head = `--${boundary}\r\nContent-Disposition: form-data; name="${escapeName(withCrLf(name))}"`;
    if (typeof value === "string") pieces.push(host.encodeUtf8(`${head}\r\n\r\n${withCrLf(value)}\r\n`));
    else {
      const type = value.type || "application/octet-stream";
      const fileHead = `${head}; filename="${escapeName(value.name)}"\r\nContent-Type: ${type}\r\n\r\n`;
      pieces.push(host.encodeUtf8(fileHead), blobBytes(value), host.encodeUtf8("\r\n"));
    }
  }
  pieces.push(host.encodeUtf8(`--${boundary}--\r\n`));
  return [concat(pieces), `multipart/form-data; boundary=${boundary}`];
}

/**
 * @param {string} header a value such as `form-data; name="a"`
 * @param {string} parameterName the name in lower case
 */
function parameter(header, parameterName) {
  for (const [, name, quoted, plain] of header.matchAll(/;\s*([\w*-]+)=(?:"([^"]*)"|([^;\s]*))/g)) {
    if (name.toLowerCase() === parameterName) return quoted ?? plain;
  }
  return undefined;
}

/**
 * @param {FormData} form
 * @param {Uint8Array} part the bytes from the end of one boundary to the start of the next
 */
function appendPart(form, part) {
  const headEnd = find(part, host.encodeUtf8("\r\n\r\n"), 0);
  if (headEnd === -1) throw malformed();
  const head = host.decodeUtf8(part.subarray(0, headEnd), false);
  const content = part.subarray(headEnd + 4);
  const disposition = /\r\ncontent-disposition:([^\r]*)/i.exec(head)?.[1] ?? "";
  const name = parameter(disposition, "name");
  if (name === undefined) throw malformed();
  const filename = parameter(disposition, "filename");
  const type = /\r\ncontent-type:([^\r]*)/i.exec(head)?.[1].trim() ?? "text/plain";
  form.append(
    unescapeName(name),
    filename === undefined ? host.decodeUtf8(content, false) : new File([content], unescapeName(filename), { type }),
  );
}

/**
 * @param {FormData} form
 * @param {Uint8Array} bytes
 * @param {string | undefined} boundary
 */
function appendParts(form, bytes, boundary) {
  if (!boundary) throw malformed();
  const delimiter = host.encodeUtf8(`\r\n--${boundary}`);
  // The first boundary needs no line break before it.
  const opening = delimiter.subarray(2);
  const first = find(bytes, opening, 0);
  if (first === -1) throw malformed();
  const dash = opening[0];
  for (let start = first + opening.length; bytes[start] !== dash || bytes[start + 1] !== dash; ) {
    const end = find(bytes, delimiter, start);
    if (end === -1) throw malformed();
    appendPart(form, bytes.subarray(start, end));
    start = end + delimiter.length;
  }
}

/**
 * @param {Uint8Array} bytes
 * @param {string} contentType
 */
export function decodeForm(bytes, contentType) {
  const form = new FormData();
  switch (contentType.split(";", 1)[0].trim().toLowerCase()) {
    case "multipart/form-data":
      appendParts(form, bytes, parameter(contentType, "boundary"));
      return form;
    case "application/x-www-form-urlencoded":
      for (const [name, value] of host.parseQuery(host.decodeUtf8(bytes, false))) form.append(name, value);
      return form;
    default:
      throw new TypeError(`A body of type "${contentType}" is not a form`);
  }
}
