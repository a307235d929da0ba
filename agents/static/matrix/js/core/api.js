import { MatrixError, createDisconnectedError } from "./errors.js";
import { siteConfig } from "./site-config.js";

/** Build the URL of the API endpoint `path`, omitting null, undefined and empty values of `query`. */
export function buildApiUrl(path, query = {}) {
  const parameters = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return `${siteConfig.apiUrl}${path}${parameters.length ? `?${new URLSearchParams(parameters)}` : ""}`;
}

/** Return the API path of the session `sessionId`. */
export const getSessionPath = (sessionId) => `sessions/${encodeURIComponent(sessionId)}`;

async function sendRequest(method, url, body) {
  const headers = { [siteConfig.csrfHeader]: siteConfig.csrfToken, "Content-Type": "application/json" };
  let responseBody;
  try {
    const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
    responseBody = response.status === 204 ? {} : await response.json();
  } catch {
    throw createDisconnectedError(); // a network failure, or a non-JSON body such as a proxy's error page
  }
  if (responseBody.ok === false) throw new MatrixError(responseBody.error);
  return responseBody;
}

/** Fetch every page of the list at `path`, and return the concatenated items. */
async function getAllItems(path, query) {
  const { items, next } = await sendRequest("GET", buildApiUrl(path, { limit: 1000, ...query }));
  return next ? [...items, ...(await getAllItems(path, { ...query, cursor: next }))] : items;
}

/** HTTP API client, authenticated by the session cookie. Each method resolves to JSON or throws a MatrixError. */
export const api = {
  get: (path, query) => sendRequest("GET", buildApiUrl(path, query)),
  getAllItems,
  post: (path, body) => sendRequest("POST", buildApiUrl(path), body),
  patch: (path, body) => sendRequest("PATCH", buildApiUrl(path), body),
  delete: (path) => sendRequest("DELETE", buildApiUrl(path)),
};
