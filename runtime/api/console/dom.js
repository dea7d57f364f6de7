// DOM helpers and shared widgets. Strings become only text nodes, so data cannot inject markup.

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), value);
    } else if (value !== false && value != null) {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  setChildren(element, children);
  return element;
}

/** Replaces the children of `node`. Arrays are flattened, and `false` and `null` are omitted. */
export function setChildren(node, ...children) {
  node.replaceChildren(
    ...children.flat(Infinity).filter((child) => child !== false && child != null),
  );
}

/** Sets the text of `node` only if it differs, which preserves the user's selection. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export const html = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  populateElement(
    document.createElementNS("http://www.w3.org/2000/svg", tag),
    attributes,
    children,
  );

export const createButton = (text, onclick, attributes = {}) =>
  html("button", { type: "button", onclick, ...attributes }, text);

export const createLabel = (text, control, attributes = {}) =>
  html("label", attributes, text, control);

export function createSelect(values, selectedValue, attributes = {}) {
  const options = values.map((value) =>
    html("option", { selected: value === selectedValue }, value),
  );
  return html("select", attributes, options);
}

/** Returns the URL fragment for `route`, which may have `system`, `cell`, `view` and `release`. */
export const toFragment = (route) => `#${new URLSearchParams(route)}`;

export const createTab = (text, route, isCurrent) =>
  html("a", { href: toFragment(route), "aria-current": isCurrent && "page" }, text);

export const createPlaceholder = (text) => html("p", { class: "empty" }, text);

export const createNotice = () => html("p", { class: "notice", role: "status" });

/** `update` takes an array of `{ label, text }`. */
export function createMetricList() {
  const node = html("dl", { class: "figures card" });
  const update = (metrics) => {
    if (node.children.length !== metrics.length) {
      setChildren(
        node,
        metrics.map(() => html("div", {}, html("dt"), html("dd"))),
      );
    }
    for (const [index, { label, text }] of metrics.entries()) {
      setText(node.children[index].firstChild, label);
      setText(node.children[index].lastChild, text);
    }
  };
  return { node, update };
}

/** `update` takes an array of error messages. */
export function createErrorList() {
  const node = html("div", { class: "stack", role: "status" });
  const update = (messages) => {
    if (node.textContent === messages.join("")) return;
    setChildren(
      node,
      messages.map((message) => html("p", { class: "notice bad" }, message)),
    );
  };
  return { node, update };
}

/** Opens a dialog with the focus on "Cancel". Resolves to whether the user chose `action`. */
export function confirmAction({ title, description, action, isDestructive }) {
  const cancelButton = html(
    "button",
    { value: "Cancel", autofocus: true, class: "push" },
    "Cancel",
  );
  const actionButton = html(
    "button",
    { value: action, class: isDestructive ? "primary danger" : "primary" },
    action,
  );
  const form = html(
    "form",
    { method: "dialog", class: "stack" },
    html("h2", {}, title),
    html("p", {}, description),
    html("div", { class: "row" }, cancelButton, actionButton),
  );
  const dialog = html("dialog", { class: "card", "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === action);
    });
  });
}

/** Runs `task`, and shows in `notice` the text that it returns or the error that it throws. */
export async function reportOutcome(notice, task) {
  try {
    const text = await task();
    notice.className = "notice good";
    notice.textContent = text ?? "";
  } catch (error) {
    if (error.name === "AbortError") return;
    notice.className = "notice bad";
    notice.textContent = error.message;
  }
}
