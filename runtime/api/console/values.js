// Parses JSON without losing digits, and formats values for display.

/** A JSON number as text. It may have more digits than a float can represent. */
class LosslessNumber {
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }
}

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const AGE_UNITS = [
  { name: "d", seconds: 86400 },
  { name: "h", seconds: 3600 },
  { name: "min", seconds: 60 },
];

/** Parses JSON, with every number as a `LosslessNumber`. */
export function parseLosslessJson(text) {
  // Numbers become strings that start with `#`, and string values get the prefix `'`.
  const taggedText = text.replace(STRING_OR_NUMBER, (token, offset) => {
    if (token[0] !== '"') return `"#${token}"`;
    const isKey = text[offset + token.length] === ":";
    return isKey ? token : `"'${token.slice(1)}`;
  });
  return JSON.parse(taggedText, (_key, value) => {
    if (typeof value !== "string") return value;
    return value[0] === "#" ? new LosslessNumber(value.slice(1)) : value.slice(1);
  });
}

function formatJson(value) {
  if (value instanceof LosslessNumber) return value.text;
  if (Array.isArray(value)) return `[${value.map(formatJson).join(", ")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const members = Object.entries(value).map(
    ([key, member]) => `${JSON.stringify(key)}: ${formatJson(member)}`,
  );
  return `{${members.join(", ")}}`;
}

export const formatValue = (value) => (typeof value === "string" ? value : formatJson(value));

export const isNumeric = (field) => /int|float|decimal/.test(field.type);

export const truncateText = (text, maxLength) =>
  text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text;

export const formatCount = (count) => (count == null ? "" : Number(count).toLocaleString("en"));

export const formatCompact = (number) =>
  number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

export const formatCountWithNoun = (count, noun) =>
  `${formatCount(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;

export function formatBytes(byteCount) {
  const exponent = Math.min(
    BYTE_UNITS.length - 1,
    Math.floor(Math.log2(Math.max(byteCount, 1)) / 10),
  );
  return `${(byteCount / 1024 ** exponent).toFixed(exponent ? 1 : 0)} ${BYTE_UNITS[exponent]}`;
}

export function formatAge(seconds) {
  const unit = AGE_UNITS.find((candidate) => seconds >= 2 * candidate.seconds) ?? {
    name: "s",
    seconds: 1,
  };
  return `${Math.floor(seconds / unit.seconds)} ${unit.name} ago`;
}

/** Formats the unread input of a source, or the undelivered rows of a sink. */
export function formatLag(cell) {
  if (cell.type === "file_source" && cell.lag != null) return formatBytes(cell.lag);
  return formatCount(cell.lag ?? cell.unsent);
}

/** Returns the warning for an API response that has `rejected` groups. */
export function describeRejectedGroups({ rejected, rejected_rows }) {
  return `Groups whose results cannot be computed: ${formatCount(rejected)}. The first: ${rejected_rows[0].message}`;
}

/** Lists the message types of `route`, and says whether it provides the table of a join. */
export function describeRoute(route) {
  return route.messages.join(", ") + (route.is_table ? " (table)" : "");
}
