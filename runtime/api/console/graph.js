// Draws a system's cells and routes, with their throughput.

import { setText, svg, toFragment } from "./dom.js";
import { computeLayout } from "./layout.js";
import { describeRoute, formatBytes, formatCompact, formatLag, truncateText } from "./values.js";

const BOX_WIDTH = 168;
const BOX_HEIGHT = 64;
const COLUMN_PITCH = BOX_WIDTH + 44;
const ROW_PITCH = BOX_HEIGHT + 30;
/** Below this scale the text is illegible, so the graph scrolls instead. */
const MIN_SCALE = 0.8;

/** Lays out the cells from left to right, unless top to bottom fits `pageWidth` better. */
function chooseLayout(cells, pageWidth) {
  const horizontal = computeLayout(cells, (vertex) => (vertex.cell ? BOX_HEIGHT + 14 : 14));
  const vertical = computeLayout(cells, (vertex) => (vertex.cell ? BOX_WIDTH + 14 : 18));
  const width = horizontal.layerCount * COLUMN_PITCH - 40;
  if (width * MIN_SCALE <= Math.max(pageWidth, vertical.breadth * MIN_SCALE)) {
    const getCenter = ({ layer, position }) => ({
      x: layer * COLUMN_PITCH + BOX_WIDTH / 2 + 2,
      y: position,
    });
    return { ...horizontal, isHorizontal: true, width, height: horizontal.breadth, getCenter };
  }
  const getCenter = ({ layer, position }) => ({
    x: position,
    y: layer * ROW_PITCH + BOX_HEIGHT / 2 + 2,
  });
  const height = vertical.layerCount * ROW_PITCH - 26;
  return { ...vertical, isHorizontal: false, width: vertical.breadth, height, getCenter };
}

/** Returns SVG path data for a Bézier curve between the centers `from` and `to`, minus the boxes. */
function formatCurve(from, to, isHorizontal) {
  if (isHorizontal) {
    const middle = (from.x + to.x) / 2;
    return `${from.x + BOX_WIDTH / 2},${from.y} C${middle},${from.y} ${middle},${to.y} ${to.x - BOX_WIDTH / 2},${to.y}`;
  }
  const middle = (from.y + to.y) / 2;
  return `${from.x},${from.y + BOX_HEIGHT / 2} C${from.x},${middle} ${to.x},${middle} ${to.x},${to.y - BOX_HEIGHT / 2}`;
}

function createEdge({ from, route, path }, layout) {
  const centers = path.map(layout.getCenter);
  const curves = [];
  for (let index = 1; index < centers.length; index++) {
    curves.push(formatCurve(centers[index - 1], centers[index], layout.isHorizontal));
  }
  const carriesRows = route.messages.some((message) => /Record|Result/.test(message));
  let className = "edge";
  if (!carriesRows) className += route.messages.includes("Rejected") ? " rejected" : " command";
  const title = svg("title", {}, describeRoute(route));
  const node = svg("path", { class: className, d: `M${curves.join(" L")}` }, title);
  return { from, carriesRows, node };
}

/** Returns the most severe alert for `cell`. `severity` is a CSS class. */
function getAlert(cell) {
  if (cell.up === false) return { text: "down", severity: "bad" };
  if (cell.records.rejected)
    return { text: `${formatCompact(cell.records.rejected)} rejected`, severity: "bad" };
  if (cell.lag || cell.unsent) return { text: `lag ${formatLag(cell)}`, severity: "warn" };
  if (cell.queued_bytes)
    return { text: `queue ${formatBytes(cell.queued_bytes)}`, severity: "warn" };
  return { text: "", severity: "" };
}

/** Removes the middle, because long names tend to differ at their ends. */
const abbreviateName = (name) =>
  name.length > 17 ? `${name.slice(0, 8)}…${name.slice(-8)}` : name;

function createCellBox(systemName, cell, center) {
  const { name, type } = cell;
  const right = BOX_WIDTH - 10;
  const rateText = svg("text", { x: right, y: 38, class: "faint", "text-anchor": "end" });
  const totalText = svg("text", { x: 10, y: 55, class: "faint" });
  const alertText = svg("text", { x: right, y: 55, "text-anchor": "end" });
  const group = svg(
    "g",
    { transform: `translate(${center.x - BOX_WIDTH / 2} ${center.y - BOX_HEIGHT / 2})` },
    svg("title", {}, name),
    svg("rect", { width: BOX_WIDTH, height: BOX_HEIGHT, rx: 8 }),
    svg("text", { x: 10, y: 20, class: "name" }, abbreviateName(name)),
    svg("text", { x: 10, y: 38, class: "faint" }, truncateText(type, 15)),
    rateText,
    totalText,
    alertText,
  );
  const href = toFragment({ system: systemName, cell: name });
  const node = svg(
    "a",
    { href, class: cell.keeps_results && "results", "aria-label": `${name}, ${type}` },
    group,
  );
  const update = (status) => {
    if (type !== "timer") {
      setText(rateText, `${formatCompact(Math.round(status.rates.received))}/s`);
      setText(totalText, `${formatCompact(status.records.received)} in`);
    }
    const { text, severity } = getAlert(status);
    setText(alertText, text);
    alertText.setAttribute("class", `faint ${severity}`);
    node.classList.toggle("failing", status.up === false);
  };
  return { node, update };
}

function createArrowMarker() {
  const attributes = {
    id: "arrow",
    viewBox: "0 0 8 8",
    refX: 8,
    refY: 4,
    markerWidth: 8,
    markerHeight: 8,
    markerUnits: "userSpaceOnUse",
    orient: "auto",
  };
  return svg("marker", attributes, svg("path", { d: "M0 0L8 4L0 8z" }));
}

export function createGraph(system, pageWidth) {
  const layout = chooseLayout(system.cells, pageWidth);
  const edges = layout.edges.map((edge) => createEdge(edge, layout));
  const boxes = system.cells.map((cell) =>
    createCellBox(system.name, cell, layout.getCenter(layout.verticesByName.get(cell.name))),
  );
  const scale = Math.max(MIN_SCALE, Math.min(1, pageWidth / layout.width));
  const attributes = {
    class: "graph",
    role: "group",
    "aria-label": "Topology",
    width: layout.width * scale,
    height: layout.height * scale,
    viewBox: `0 0 ${layout.width} ${layout.height}`,
  };
  const children = [...edges, ...boxes].map((child) => child.node);
  const node = svg("svg", attributes, createArrowMarker(), children);
  const update = ({ cells }) => {
    const activeSenders = new Set();
    for (const [index, cell] of cells.entries()) {
      boxes[index].update(cell);
      if (cell.rates.sent > 0) activeSenders.add(cell.name);
    }
    for (const edge of edges)
      edge.node.classList.toggle("flowing", edge.carriesRows && activeSenders.has(edge.from));
  };
  return { node, update };
}
