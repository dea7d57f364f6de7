// The entry point: signs in, polls the status, and renders the view that the URL fragment selects.

import { sendRequest, session } from "./api.js";
import { createCellView } from "./cell.js";
import {
  createLabel,
  createNotice,
  createSelect,
  createTab,
  html,
  reportOutcome,
  setChildren,
  setText,
  toFragment,
} from "./dom.js";
import { createOverview } from "./overview.js";
import { createRejectedView } from "./rejected.js";
import { formatCount } from "./values.js";

const POLL_INTERVAL_MS = 1000;
/** Rates are averaged over this many polls. */
const RATE_SAMPLE_COUNT = 4;

const main = document.querySelector("main");
const nav = document.querySelector("header nav");
const outageNotice = document.querySelector("#outage");
const themeButton = document.querySelector("#theme");
const signOutButton = document.querySelector("#sign-out");

let statusSamples = [];
let currentPage = null;

function setTheme(name) {
  document.documentElement.dataset.theme = name;
  themeButton.textContent = name === "dark" ? "Light theme" : "Dark theme";
}

/** Returns the latest status of each system. Each cell gets `rates`, in records per second. */
function getSystemsWithRates() {
  const oldest = statusSamples[0];
  const latest = statusSamples.at(-1);
  const elapsedSeconds = (latest.time - oldest.time) / 1000 || 1;
  return latest.systems.map((system) => {
    const oldCells = oldest.systems.find(({ name }) => name === system.name)?.cells ?? [];
    const cells = system.cells.map((cell) => {
      const oldCell = oldCells.find(({ name }) => name === cell.name) ?? cell;
      const getRate = (counter) =>
        Math.max(0, cell.records[counter] - oldCell.records[counter]) / elapsedSeconds;
      return { ...cell, rates: { received: getRate("received"), sent: getRate("sent") } };
    });
    return { ...system, cells };
  });
}

function createView(system, cell, route, signal) {
  if (cell) return createCellView(system, cell, route, signal);
  if (route.view === "rejected") return createRejectedView(system, signal);
  return createOverview(system);
}

/** Renders the page for `route`. Aborting its `controller` cancels the page's requests. */
function openPage(systemNames, system, route) {
  const controller = new AbortController();
  const cell = system.cells.find(({ name }) => name === route.cell);
  const view = createView(system, cell, route, controller.signal);

  const onchange = ({ target }) => {
    location.hash = toFragment({ system: target.value });
  };
  const systemSelect =
    systemNames.length > 1 &&
    createSelect(systemNames, system.name, { "aria-label": "System", onchange });
  const isRejectedView = route.view === "rejected";
  const overviewTab = createTab("Overview", { system: system.name }, !cell && !isRejectedView);
  const rejectedTab = createTab("", { system: system.name, view: "rejected" }, isRejectedView);
  setChildren(nav, systemSelect, overviewTab, rejectedTab);
  setChildren(main, view.nodes);
  document.title = [cell?.name, system.name, "Weir"].filter(Boolean).join(" · ");

  const update = (status) => {
    setText(rejectedTab, `Rejected rows (${formatCount(status.rejected_rows)})`);
    view.update?.(status);
  };
  return { controller, update };
}

function renderPage() {
  if (statusSamples.length === 0) return;
  const systems = getSystemsWithRates();
  const route = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const system = systems.find(({ name }) => name === route.system) ?? systems[0];
  if (!system) return;
  // The page is rebuilt when the route changes, or a reload changes the systems or cells.
  const systemNames = systems.map(({ name }) => name);
  const topology = system.cells.map(({ name, routes, fields }) => [name, routes, fields]);
  const key = JSON.stringify([route, systemNames, topology]);
  if (currentPage?.key !== key) {
    currentPage?.controller.abort();
    currentPage = { key, ...openPage(systemNames, system, route) };
    main.focus({ preventScroll: true });
  }
  currentPage.update(system);
}

async function refreshStatus() {
  const response = await sendRequest("GET", ["systems"]);
  const { systems } = await response.json();
  // The user may have signed out during the request.
  if (!session.token) return;
  statusSamples = [...statusSamples, { time: performance.now(), systems }].slice(
    -RATE_SAMPLE_COUNT,
  );
  signOutButton.hidden = false;
  renderPage();
}

async function signIn(token) {
  const invalidToken = new Error("That is not a token of this daemon.");
  // A header can contain only printable ASCII.
  if (!/^[ -~]+$/.test(token)) throw invalidToken;
  session.token = token;
  try {
    await refreshStatus();
  } catch (error) {
    session.token = null;
    throw error.status === 401 ? invalidToken : error;
  }
}

function showSignInForm() {
  currentPage?.controller.abort();
  currentPage = null;
  statusSamples = [];
  session.token = null;
  signOutButton.hidden = true;

  const tokenInput = html("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
  });
  const notice = createNotice();
  const onsubmit = (event) => {
    event.preventDefault();
    reportOutcome(notice, () => signIn(tokenInput.value.trim()));
  };
  const help = html(
    "p",
    { class: "faint" },
    "The token is ",
    html("code", {}, "WEIR_TOKEN"),
    ", or in the file ",
    html("code", {}, "token"),
    " in the state directory.",
  );
  const form = html(
    "form",
    { class: "card stack sign-in", onsubmit },
    html("h1", {}, "Sign in"),
    createLabel("Token", tokenInput),
    help,
    notice,
    html("button", { class: "primary" }, "Sign in"),
  );
  document.title = "Weir";
  setChildren(nav);
  setChildren(main, form);
  tokenInput.focus();
}

async function pollStatus() {
  try {
    // While the sign-in form is visible, the form validates the token.
    if (session.token && !document.hidden && !main.querySelector(".sign-in")) await refreshStatus();
    outageNotice.hidden = true;
  } catch (error) {
    if (error.status === 401) {
      showSignInForm();
    } else {
      outageNotice.hidden = false;
      outageNotice.textContent = `${error.message} What you see may be out of date.`;
    }
  }
  setTimeout(pollStatus, POLL_INTERVAL_MS);
}

const preferredTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
setTheme(localStorage.getItem("weir-theme") ?? preferredTheme);
themeButton.addEventListener("click", () => {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  setTheme(theme);
  localStorage.setItem("weir-theme", theme);
});
signOutButton.addEventListener("click", showSignInForm);
addEventListener("hashchange", renderPage);
if (!session.token) showSignInForm();
pollStatus();
