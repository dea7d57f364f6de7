// Tables of rows, with pagination.

import { fetchJson } from "./api.js";
import {
  createButton,
  createNotice,
  createPlaceholder,
  html,
  reportOutcome,
  setChildren,
  setText,
} from "./dom.js";
import {
  describeRejectedGroups,
  formatCount,
  formatValue,
  isNumeric,
  truncateText,
} from "./values.js";

const PAGE_SIZE = 50;
const MAX_VALUE_LENGTH = 2000;
/** Shorter text is not wrapped. */
const MIN_WRAPPED_LENGTH = 30;

function createTableCell(field, value) {
  if (value instanceof Node) return html("td", {}, value);
  const text = truncateText(formatValue(value), MAX_VALUE_LENGTH);
  const classNames = [];
  if (isNumeric(field)) classNames.push("number");
  else if (text.length < MIN_WRAPPED_LENGTH) classNames.push("short");
  if (value === null) classNames.push("faint");
  return html("td", { class: classNames.join(" ") }, text);
}

export function createTable(fields, rows) {
  const headings = fields.map((field) =>
    html("th", { class: isNumeric(field) && "number", title: field.type }, field.name),
  );
  const bodyRows = rows.map((row) => {
    const cells = fields.map((field) => createTableCell(field, row[field.name]));
    return html("tr", {}, cells);
  });
  const table = html(
    "table",
    {},
    html("thead", {}, html("tr", {}, headings)),
    html("tbody", {}, bodyRows),
  );
  return html("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": "Rows" }, table);
}

/**
 * `fetchPage(offset, limit, signal)` resolves to `{ rows, warning }`. The returned `load(offset)`
 * shows one page, by default the first.
 */
export function createPagedTable(fields, fetchPage, getEmptyText, signal) {
  const body = html("div", {}, createPlaceholder("Loading…"));
  const rangeLabel = html("span", { class: "faint", role: "status" });
  const notice = createNotice();
  let currentOffset = 0;
  let pendingRequest = null;

  // The buttons use `aria-disabled`, because a disabled button loses the focus.
  const createPageButton = (text, rowDelta) =>
    createButton(text, ({ target }) => {
      if (target.ariaDisabled === "false") loadPage(currentOffset + rowDelta);
    });
  const previousButton = createPageButton("Previous", -PAGE_SIZE);
  const nextButton = createPageButton("Next", PAGE_SIZE);
  const refreshButton = createButton("Refresh", () => loadPage(currentOffset), { class: "push" });
  const footer = html(
    "div",
    { class: "row pager", hidden: true },
    rangeLabel,
    refreshButton,
    previousButton,
    nextButton,
  );

  async function requestPage(offset) {
    pendingRequest?.abort();
    pendingRequest = new AbortController();
    try {
      // One extra row shows whether there is a next page.
      return await fetchPage(
        offset,
        PAGE_SIZE + 1,
        AbortSignal.any([pendingRequest.signal, signal]),
      );
    } catch (error) {
      // Stale rows would look like the result of the failed query.
      if (error.name !== "AbortError") {
        setChildren(body);
        body.ariaBusy = "false";
        footer.hidden = true;
      }
      throw error;
    }
  }

  function renderPage(offset, rows) {
    const visibleRows = rows.slice(0, PAGE_SIZE);
    currentOffset = offset;
    footer.hidden = false;
    if (visibleRows.length > 0) {
      setChildren(body, createTable(fields, visibleRows));
      setText(
        rangeLabel,
        `Rows ${formatCount(offset + 1)} to ${formatCount(offset + visibleRows.length)}`,
      );
    } else {
      setChildren(body, createPlaceholder(getEmptyText()));
      setText(rangeLabel, "");
    }
    if (body.getBoundingClientRect().top < 0) body.scrollIntoView();
    previousButton.ariaDisabled = String(offset === 0);
    nextButton.ariaDisabled = String(rows.length <= PAGE_SIZE);
  }

  function loadPage(offset = 0) {
    return reportOutcome(notice, async () => {
      body.ariaBusy = "true";
      const { rows, warning } = await requestPage(offset);
      body.ariaBusy = "false";
      renderPage(offset, rows);
      if (warning) throw new Error(warning);
    });
  }

  loadPage();
  return { nodes: [notice, body, footer], load: loadPage };
}

/** Returns a `fetchPage` function for the API route at `path`. Each fetch calls `getQuery`. */
export function createPageFetcher(path, getQuery = () => ({})) {
  return async (offset, limit, signal) => {
    const response = await fetchJson(path, { ...getQuery(), offset, limit }, signal);
    return { rows: response.rows, warning: response.rejected && describeRejectedGroups(response) };
  };
}
