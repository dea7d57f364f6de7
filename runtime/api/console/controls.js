// The form that filters a cell's rows.

import { createLabel, createSelect, html } from "./dom.js";

const DEBOUNCE_MS = 300;

const quoteSql = (text, quote) => quote + text.replaceAll(quote, quote + quote) + quote;

const createInput = (placeholder, type = "text") =>
  html("input", { type, placeholder, spellcheck: "false" });

/** Returns a SQL condition that matches the rows whose key contains `text`, ignoring case. */
function buildSearchCondition(cell, text) {
  const names = cell.group_by.length ? cell.group_by : cell.fields.map(({ name }) => name);
  const needle = `lower(${quoteSql(text, "'")})`;
  return names
    .map((name) => `contains(lower(cast(${quoteSql(name, '"')} as string)), ${needle})`)
    .join(" or ");
}

/** `getQuery` returns the parameters for `/state`. `onchange` is called when they may have changed. */
export function createFilterForm(cell, onchange, ...extraControls) {
  const searchInput = createInput(cell.group_by.join(", "), "search");
  const whereInput = createInput("SQL, as in total > 100");
  const startInput = createInput("2026-05-** **:**:**");
  const endInput = createInput("2026-06-01 00:00");
  const { granularities } = cell;
  const defaultGranularity =
    granularities.find((unit) => !/second|minute/.test(unit)) ?? granularities.at(-1);
  const perSelect = createSelect(granularities, defaultGranularity, { onchange });
  const timeControls = granularities.length > 0 && [
    createLabel("Per", perSelect),
    createLabel("Within, or from", startInput),
    createLabel("Until", endInput),
  ];

  let debounceTimer;
  searchInput.addEventListener("input", () => {
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(onchange, DEBOUNCE_MS);
  });
  const onsubmit = (event) => {
    event.preventDefault();
    clearTimeout(debounceTimer);
    onchange();
  };
  const node = html(
    "form",
    { class: "row", onsubmit },
    createLabel("Search", searchInput, { class: "wide" }),
    createLabel("Where", whereInput, { class: "wide" }),
    timeControls,
    extraControls,
    html("button", {}, "Show"),
  );

  const getQuery = () => {
    const search = searchInput.value && buildSearchCondition(cell, searchInput.value);
    const condition = whereInput.value.trim();
    const start = startInput.value.trim();
    const end = endInput.value.trim();
    return {
      where: search && condition ? `(${search}) and (${condition})` : search || condition,
      per: perSelect.value,
      within: end ? [start || "0001-01-01", end] : start,
    };
  };
  const hasFilter = () =>
    [searchInput, whereInput, startInput, endInput].some(({ value }) => value);
  return { node, getQuery, hasFilter };
}
