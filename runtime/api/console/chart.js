// Charts the rows of a window or a rollup over time, with one series for each key.

import { fetchJson, watchResults } from "./api.js";
import { createFilterForm } from "./controls.js";
import {
  createLabel,
  createNotice,
  createPlaceholder,
  createSelect,
  html,
  reportOutcome,
  setChildren,
  setText,
} from "./dom.js";
import { createPlot } from "./plot.js";
import { describeRejectedGroups, formatCount, formatValue, isNumeric } from "./values.js";

const MAX_ROWS = 20000;
const MAX_SERIES = 8;

export const findTimeField = ({ fields }) =>
  fields.find(({ name }) => name === "bucket_start" || name === "window_start")?.name;

const formatKey = (cell, row) => cell.group_by.map((name) => formatValue(row[name])).join(" · ");

/** Returns one series for each key, largest first. For a repeated key and time, the last row wins. */
function buildSeries(cell, rows, valueField) {
  const timeField = findTimeField(cell);
  const seriesByKey = new Map();
  for (const row of rows) {
    if (row[valueField] === null) continue;
    const key = JSON.stringify(cell.group_by.map((name) => row[name]));
    if (!seriesByKey.has(key))
      seriesByKey.set(key, { name: formatKey(cell, row) || valueField, points: new Map() });
    seriesByKey.get(key).points.set(Date.parse(row[timeField]), String(row[valueField]));
  }
  const allSeries = [...seriesByKey.values()];
  for (const series of allSeries) {
    series.magnitude = 0;
    for (const value of series.points.values()) series.magnitude += Math.abs(value);
  }
  return allSeries.sort((left, right) => right.magnitude - left.magnitude);
}

function buildCaption(seriesCount, isWindow) {
  const sentences = [];
  if (seriesCount > MAX_SERIES)
    sentences.push(
      `These are the ${MAX_SERIES} largest of the ${formatCount(seriesCount)} keys that were read.`,
    );
  if (isWindow)
    sentences.push("It shows the open windows, and those that close while this page is open.");
  if (seriesCount > 0) sentences.push("Times are in UTC.");
  return sentences.join(" ");
}

export function createChartView({ cell, path, signal }) {
  const valueFields = cell.fields
    .filter((field) => isNumeric(field) && !cell.group_by.includes(field.name))
    .map(({ name }) => name);
  const valueSelect = createSelect(valueFields, valueFields[0], { onchange: drawChart });
  const form = createFilterForm(cell, loadRows, createLabel("Value", valueSelect));
  const loadNotice = createNotice();
  const watchNotice = createNotice();
  const body = html("div", { class: "stack" }, createPlaceholder("Loading…"));
  const caption = html("p", { class: "faint" });
  const isWindow = findTimeField(cell) === "window_start";
  let stateRows = null;
  let closedWindowRows = [];
  let pendingRequest = null;

  function drawChart() {
    if (!stateRows) return;
    // The daemon applies the filter only to the state, and not to closed windows.
    const matchingKeys = new Set(stateRows.map((row) => formatKey(cell, row)));
    const matchesFilter = (row) => !form.hasFilter() || matchingKeys.has(formatKey(cell, row));
    const rows = [...stateRows.slice(0, MAX_ROWS), ...closedWindowRows.filter(matchesFilter)];
    const series = valueFields.length ? buildSeries(cell, rows, valueSelect.value) : [];
    const hadFocus = body.contains(document.activeElement);
    const warning =
      stateRows.length > MAX_ROWS &&
      html(
        "p",
        { class: "notice warn" },
        `Only the first ${formatCount(MAX_ROWS)} rows were read. Search for a key, or narrow the time.`,
      );
    const content = series.length
      ? createPlot(series.slice(0, MAX_SERIES), form.node.clientWidth)
      : createPlaceholder("There is nothing to draw.");
    setChildren(body, warning, content);
    if (hadFocus) body.querySelector(".chart")?.focus({ preventScroll: true });
    setText(caption, buildCaption(series.length, isWindow));
  }

  async function fetchState() {
    pendingRequest?.abort();
    pendingRequest = new AbortController();
    const query = { ...form.getQuery(), limit: MAX_ROWS + 1 };
    try {
      return await fetchJson(
        [...path, "state"],
        query,
        AbortSignal.any([pendingRequest.signal, signal]),
      );
    } catch (error) {
      // A stale chart would look like the result of the failed query.
      if (error.name !== "AbortError") {
        stateRows = null;
        body.ariaBusy = "false";
        setChildren(body);
        setChildren(caption);
      }
      throw error;
    }
  }

  function loadRows() {
    return reportOutcome(loadNotice, async () => {
      body.ariaBusy = "true";
      const response = await fetchState();
      body.ariaBusy = "false";
      stateRows = response.rows;
      drawChart();
      if (response.rejected) throw new Error(describeRejectedGroups(response));
    });
  }

  async function watchClosedWindows() {
    const addRows = (rows) => {
      closedWindowRows = closedWindowRows.concat(rows).slice(-MAX_ROWS);
      loadRows();
    };
    await watchResults(path, signal, addRows).catch(() => {});
    throw new Error("Windows that close are no longer added. Load the page again.");
  }

  if (isWindow) reportOutcome(watchNotice, watchClosedWindows);
  addEventListener("resize", drawChart, { signal });
  loadRows();
  return { nodes: [form.node, loadNotice, watchNotice, body, caption], load: loadRows };
}
