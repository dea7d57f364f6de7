// The page of one cell: its metrics, rows, past releases and commands.

import { fetchJson, sendRequest } from "./api.js";
import { createChartView, findTimeField } from "./chart.js";
import { createFilterForm } from "./controls.js";
import {
  confirmAction,
  createButton,
  createErrorList,
  createMetricList,
  createNotice,
  createTab,
  html,
  reportOutcome,
  toFragment,
} from "./dom.js";
import { CELL_METRICS } from "./overview.js";
import { createPageFetcher, createPagedTable, createTable } from "./table.js";
import { describeRoute, formatCount } from "./values.js";

const COMMANDS = [
  {
    title: "Release",
    resource: "release",
    query: {},
    isDestructive: false,
    description: "Its totals are sent downstream, and kept.",
  },
  {
    title: "Release and reset",
    resource: "release",
    query: { reset: true },
    isDestructive: true,
    description: "Its totals are sent downstream as final, and its state is cleared.",
  },
  {
    title: "Reset",
    resource: "reset",
    query: {},
    isDestructive: true,
    description:
      "Its totals are discarded, and nothing is sent. They stay among the past releases for 30 days.",
  },
];

const RELEASE_FIELDS = [
  { name: "Release", type: "string" },
  { name: "At", type: "timestamp" },
  { name: "Sent downstream", type: "bool" },
  { name: "Groups", type: "int" },
  { name: "Where", type: "string" },
];

const toStringFields = (...names) => names.map((name) => ({ name, type: "string" }));

function createRowsView({ cell, path, signal }) {
  const form = createFilterForm(cell, () => table.load());
  const getEmptyText = () => {
    if (form.hasFilter()) return "No row matches.";
    return cell.type === "window" ? "No window is open." : "It holds no rows.";
  };
  const fetchPage = createPageFetcher([...path, "state"], form.getQuery);
  const table = createPagedTable(cell.fields, fetchPage, getEmptyText, signal);
  return { nodes: [form.node, table.nodes], load: table.load };
}

function createReleasesView({ cell, path, route, signal }) {
  if (route.release) {
    const fetchPage = createPageFetcher([...path, "releases", route.release]);
    const table = createPagedTable(cell.fields, fetchPage, () => "It held no rows.", signal);
    return { nodes: [html("h2", {}, `Release ${route.release}`), table.nodes] };
  }
  const toRow = ({ release, at, released, groups, where }) => ({
    Release: html("a", { href: toFragment({ ...route, release }) }, `Release ${release}`),
    At: `${at.slice(0, 19).replace("T", " ")} UTC`,
    "Sent downstream": released ? "yes" : "no",
    Groups: formatCount(groups),
    Where: where ?? "",
  });
  const fetchPage = async (offset, limit, pageSignal) => {
    const { releases } = await fetchJson([...path, "releases"], {}, pageSignal);
    const newestFirst = releases.reverse();
    return { rows: newestFirst.slice(offset, offset + limit).map(toRow) };
  };
  const getEmptyText = () => "It has not been reset in the last 30 days.";
  return createPagedTable(RELEASE_FIELDS, fetchPage, getEmptyText, signal);
}

function createRoutesView({ system, cell }) {
  const createLink = (name) =>
    html("a", { href: toFragment({ system: system.name, cell: name }) }, name);
  const routeRows = [];
  for (const sender of system.cells) {
    for (const route of sender.routes) {
      if (sender.name === cell.name || route.to === cell.name) {
        routeRows.push({
          From: createLink(sender.name),
          To: createLink(route.to),
          Messages: describeRoute(route),
        });
      }
    }
  }
  const nodes = [
    html("h2", {}, "Routes"),
    createTable(toStringFields("From", "To", "Messages"), routeRows),
  ];
  if (cell.fields.length > 0) {
    const fieldRows = cell.fields.map(({ name, type }) => ({ Name: name, Type: type }));
    nodes.push(
      html("h2", {}, "Fields that it sends"),
      createTable(toStringFields("Name", "Type"), fieldRows),
    );
  }
  return { nodes };
}

function createCommandButton(command, { cell, path }, notice, onSuccess) {
  const { title, description, isDestructive } = command;
  const sendCommand = async () => {
    notice.className = "notice faint";
    notice.textContent = `${title} is in progress…`;
    const response = await sendRequest("POST", [...path, command.resource], command.query);
    // The body may have millions of rows. Cancelling it does not undo the command.
    response.body.cancel();
    onSuccess();
    const rejectedCount = response.headers.get("Weir-Rejected");
    const warning = rejectedCount
      ? ` Groups rejected because their results cannot be computed: ${rejectedCount}.`
      : "";
    return `${title} is done, as number ${response.headers.get("Weir-Release")}.${warning}`;
  };
  const onclick = async () => {
    const prompt = { title: `${title} ${cell.name}?`, description, action: title, isDestructive };
    if (await confirmAction(prompt)) reportOutcome(notice, sendCommand);
  };
  return createButton(title, onclick, { class: isDestructive && "danger" });
}

function listTabs(cell) {
  const tabs = [];
  if (cell.keeps_results) tabs.push({ id: "rows", title: "Rows", createView: createRowsView });
  if (cell.keeps_results && findTimeField(cell))
    tabs.push({ id: "chart", title: "Chart", createView: createChartView });
  if (cell.takes_commands)
    tabs.push({ id: "releases", title: "Past releases", createView: createReleasesView });
  tabs.push({ id: "wiring", title: "Routes and fields", createView: createRoutesView });
  return tabs;
}

export function createCellView(system, cell, route, signal) {
  const path = ["systems", system.name, "cells", cell.name];
  const context = { system, cell, route, signal, path };
  const tabs = listTabs(cell);
  const selectedTab = tabs.find(({ id }) => id === route.view) ?? tabs[0];
  const view = selectedTab.createView(context);
  const notice = createNotice();
  const errors = createErrorList();
  const metrics = createMetricList();

  const buttons =
    cell.takes_commands &&
    COMMANDS.map((command) => createCommandButton(command, context, notice, () => view.load?.()));
  const heading = html(
    "div",
    { class: "row" },
    html("h1", {}, cell.name),
    html("span", { class: "badge faint" }, cell.type),
    html("div", { class: "row push" }, buttons),
  );
  const tabLinks = tabs.map((tab) =>
    createTab(
      tab.title,
      { system: system.name, cell: cell.name, view: tab.id },
      tab === selectedTab,
    ),
  );
  const update = ({ cells }) => {
    const status = cells.find(({ name }) => name === cell.name);
    errors.update(status.problem ? [status.problem] : []);
    const entries = CELL_METRICS.map(({ label, format }) => ({ label, text: format(status) }));
    metrics.update(entries.filter(({ text }) => text));
  };
  const nodes = [
    heading,
    notice,
    errors.node,
    metrics.node,
    html("nav", { "aria-label": "Views" }, tabLinks),
    html("div", { class: "card stack" }, view.nodes),
  ];
  return { nodes, update };
}
