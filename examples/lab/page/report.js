// The report, and what inspect_page.hpp packed into it.

const report = JSON.parse(document.getElementById("report").textContent);

const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

const textBytes = fromBase64(report.page.bytes);
const cells = report.page.cell_starts.length - 1;
const firstToken = (cell) => report.page.cell_starts[cell];
const lastToken = (cell) => report.page.cell_starts[cell + 1] - 1;

/** The index in `report.rows` of a head; `layer` counts the layers that were measured. */
const rowIndex = (layer, head) => layer * report.heads + head;

const hex = (number, digits) => number.toString(16).toUpperCase().padStart(digits, "0");

/** Spells out what would be invisible, or would reorder the text around it. */
function visible(text) {
  const named = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => named[c] ?? `\\u{${hex(c.codePointAt(0), 2)}}`);
}

/** A token may hold a part of a character. Such bytes are shown by their values. */
function decoded(bytes) {
  const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
  let text = "";
  for (let at = 0; at < bytes.length; ) {
    const length = Math.max(1, Math.clz32(~(bytes[at] << 24)));
    try {
      text += visible(decoder.decode(bytes.subarray(at, at + length)));
      at += length;
    } catch {
      text += `\\x${hex(bytes[at++], 2)}`;
    }
  }
  return text;
}

const cellTexts = Array.from({ length: cells }, (_, cell) =>
  decoded(textBytes.subarray(report.page.cell_bytes[cell], report.page.cell_bytes[cell + 1])));

/** Whether the layer's mask lets any query of one cell see any key of another. */
function isAllowed(layer, query, key) {
  return key <= query && firstToken(query) - lastToken(key) < (report.layers[layer].window ?? Infinity);
}

const WEIGHTS = Array.from({ length: 256 }, (_, code) =>
  code === 0 ? 0 : report.page.least_weight ** ((255 - code) / 254));

/** Gives a function from a cell of queries and one of keys to its weight, or to 0 below the least. */
function weightsOf(layer, head) {
  const codes = fromBase64(report.page.maps[rowIndex(layer, head)]);
  return (query, key) => WEIGHTS[codes[(query * (query + 1)) / 2 + key]];
}
