// The page of the rejected rows that had no route.

import { fetchJson, sendRequest } from "./api.js";
import { confirmAction, createButton, createNotice, html, reportOutcome } from "./dom.js";
import { createPagedTable } from "./table.js";
import { formatCountWithNoun } from "./values.js";

const FIELDS = ["cell", "reason", "message", "origin", "record"].map((name) => ({
  name,
  type: "string",
}));

const CLEAR_PROMPT = {
  title: "Clear the rejected rows?",
  description: "All pages are deleted permanently. The records are in no total.",
  action: "Clear",
  isDestructive: true,
};

const RETRY_PROMPT = {
  title: "Retry the rejected rows?",
  description: "Each row is sent again to the cell that rejected it. A row that fails again is kept.",
  action: "Retry",
};

export function createRejectedView(system, signal) {
  const path = ["systems", system.name, "rejected"];
  const notice = createNotice();
  // Clearing deletes only the rows that existed at the last fetch.
  let through = "0";
  const fetchPage = async (offset, limit, pageSignal) => {
    const response = await fetchJson(path, { offset, limit }, pageSignal);
    through = String(response.through);
    return { rows: response.rows };
  };
  const table = createPagedTable(FIELDS, fetchPage, () => "No rejected row is kept.", signal);
  const clearRows = async () => {
    const response = await sendRequest("DELETE", path, { through });
    const { cleared } = await response.json();
    table.load();
    return `Cleared ${formatCountWithNoun(cleared, "row")}.`;
  };
  const retryRows = async () => {
    const response = await sendRequest("POST", [...path, "retry"]);
    const { retried, rejected, skipped } = await response.json();
    table.load();
    const rows = formatCountWithNoun(retried, "row");
    return `Retried ${rows}; ${rejected} rejected again, ${skipped} skipped.`;
  };
  const createHandler = (prompt, action) => async () => {
    if (await confirmAction(prompt)) reportOutcome(notice, action);
  };
  const heading = html(
    "div",
    { class: "row" },
    html("h1", {}, "Rejected rows"),
    createButton("Retry", createHandler(RETRY_PROMPT, retryRows), { class: "push" }),
    createButton("Clear", createHandler(CLEAR_PROMPT, clearRows), { class: "danger" }),
  );
  return { nodes: [heading, notice, html("div", { class: "card stack" }, table.nodes)] };
}
