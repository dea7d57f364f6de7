// The overview page of one system.

import { createErrorList, createMetricList, html, setText, toFragment } from "./dom.js";
import { createGraph } from "./graph.js";
import { formatAge, formatBytes, formatCount, formatLag } from "./values.js";

/** `format` returns an empty string for a metric that the cell does not have. */
export const CELL_METRICS = [
  { label: "In per second", format: (cell) => formatCount(Math.round(cell.rates.received)) },
  { label: "In", format: (cell) => formatCount(cell.records.received) },
  { label: "Filtered", format: (cell) => formatCount(cell.records.filtered) },
  { label: "Duplicates", format: (cell) => formatCount(cell.records.duplicates) },
  { label: "Rejected", format: (cell) => formatCount(cell.records.rejected), className: "bad" },
  { label: "Sent", format: (cell) => formatCount(cell.records.sent) },
  { label: "Saved keys", format: (cell) => formatCount(cell.keys) },
  { label: "Queue", format: (cell) => formatBytes(cell.queued_bytes) },
  { label: "Lag", format: formatLag },
];

const CLASS_BY_CONDITION = { running: "good", failed: "bad" };
/** The horizontal padding of the page and of the graph's card, in pixels. */
const GRAPH_PADDING = 76;

function createCellTable(system) {
  const metricHeadings = CELL_METRICS.map(({ label }) => html("th", { class: "number" }, label));
  const header = html("tr", {}, html("th", {}, "Cell"), html("th", {}, "Type"), metricHeadings);
  const metricElements = system.cells.map(() =>
    CELL_METRICS.map(() => html("td", { class: "number" })),
  );
  const rows = system.cells.map(({ name, type }, index) => {
    const link = html("a", { href: toFragment({ system: system.name, cell: name }) }, name);
    return html(
      "tr",
      {},
      html("td", { class: "short" }, link),
      html("td", { class: "faint" }, type),
      metricElements[index],
    );
  });
  const update = ({ cells }) => {
    for (const [rowIndex, cell] of cells.entries()) {
      for (const [columnIndex, metric] of CELL_METRICS.entries()) {
        const element = metricElements[rowIndex][columnIndex];
        const text = metric.format(cell);
        const isZero = text === "0" || text === "0 B";
        setText(element, text);
        element.className = `number ${isZero ? "faint" : (metric.className ?? "")}`;
      }
    }
  };
  const node = html(
    "table",
    { "aria-label": "Cells" },
    html("thead", {}, header),
    html("tbody", {}, rows),
  );
  return { node, update };
}

function listErrors(system) {
  const messages = [];
  if (system.problem)
    messages.push(
      system.condition === "running" ? `The last failure: ${system.problem}` : system.problem,
    );
  for (const cell of system.cells) {
    if (cell.problem) messages.push(`${cell.name}: ${cell.problem}`);
  }
  return messages;
}

function listSystemMetrics(system) {
  const receivers = new Set(system.cells.flatMap(({ routes }) => routes.map(({ to }) => to)));
  const sources = system.cells.filter(({ name }) => !receivers.has(name));
  const inputRate = sources.reduce((sum, { rates }) => sum + rates.received, 0);
  return [
    { label: "Records per second", text: formatCount(Math.round(inputRate)) },
    { label: "Saved state", text: formatBytes(system.state_bytes) },
    { label: "Ingest log", text: formatBytes(system.log_bytes) },
    { label: "Unsent", text: formatBytes(system.unsent_bytes) },
    { label: "Checkpoint", text: formatAge(system.checkpoint_age) },
    { label: "Failures", text: formatCount(system.failures) },
  ];
}

export function createOverview(system) {
  const badge = html("span");
  const errors = createErrorList();
  const metrics = createMetricList();
  const table = createCellTable(system);
  const graph = createGraph(system, document.querySelector("main").clientWidth - GRAPH_PADDING);
  const update = (status) => {
    setText(badge, status.condition);
    badge.className = `badge ${CLASS_BY_CONDITION[status.condition] ?? "warn"}`;
    errors.update(listErrors(status));
    metrics.update(listSystemMetrics(status));
    graph.update(status);
    table.update(status);
  };
  const heading = html("div", { class: "row" }, html("h1", {}, system.name), badge);
  const cards = [graph, table].map(({ node }) => html("div", { class: "card scroll" }, node));
  return { nodes: [heading, errors.node, metrics.node, cards], update };
}
