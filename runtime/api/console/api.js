// The client for the daemon's HTTP API. The token is stored for the lifetime of the tab.

import { parseLosslessJson } from "./values.js";

export const session = {
  get token() {
    return sessionStorage.getItem("weir-token");
  },
  set token(token) {
    if (token) sessionStorage.setItem("weir-token", token);
    else sessionStorage.removeItem("weir-token");
  },
};

/** A value of `query` may be an array. Empty values are omitted. */
function buildUrl(pathSegments, query) {
  const parameters = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) {
      if (value) parameters.append(name, value);
    }
  }
  return `v1/${pathSegments.map(encodeURIComponent).join("/")}?${parameters}`;
}

/** Returns the response, or throws an error with the daemon's message and the HTTP `status`. */
export async function sendRequest(method, pathSegments, query = {}, signal) {
  const headers = { Authorization: `Bearer ${session.token}` };
  // A browser may retry a request on its own.
  if (method === "POST")
    headers["Idempotency-Key"] = crypto.getRandomValues(new Uint32Array(4)).join("-");
  let response;
  try {
    response = await fetch(buildUrl(pathSegments, query), {
      method,
      headers,
      signal,
      cache: "no-store",
    });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The daemon does not answer.");
  }
  if (response.ok) return response;
  const body = await response
    .json()
    .catch(() => ({ error: `The response had status ${response.status}.` }));
  throw Object.assign(new Error(body.error), { status: response.status });
}

export async function fetchJson(pathSegments, query, signal) {
  const response = await sendRequest("GET", pathSegments, query, signal);
  return parseLosslessJson(await response.text());
}

/** Calls `onRows` with the rows that the cell at `cellPath` sends, until `signal` aborts. */
export async function watchResults(cellPath, signal, onRows) {
  const response = await sendRequest("GET", [...cellPath, "results"], {}, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let buffer = "";
  while (true) {
    const { done, value: chunk } = await reader.read();
    if (done) return;
    buffer += chunk;
    if (!chunk.includes("\n")) continue;
    const events = buffer.split("\n\n");
    buffer = events.pop();
    for (const event of events) {
      const data = event.split("\ndata: ")[1];
      if (data) onRows(parseLosslessJson(data).rows ?? []);
    }
  }
}
