// HTTP client for the server's API.

// APIError is an error response from the server.
export class APIError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const requestTimeout = 45_000;
let clockOffset = 0;
let isSigningOut = false;

// getServerTime returns the server's time in milliseconds, so that ages are correct despite clock skew.
export const getServerTime = () => Date.now() + clockOffset;

// encodePath is a template tag that escapes each value as one path segment: encodePath`/jobs/${id}`.
export const encodePath = (literals, ...values) => String.raw(literals, ...values.map(encodeURIComponent));

// appendQuery appends the non-empty parameters of query to url.
export function appendQuery(url, query) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value || value === 0)));
  return text ? `${url}?${text}` : url;
}

async function sendRequest(url, options) {
  const signal = AbortSignal.any([options.signal, AbortSignal.timeout(requestTimeout)].filter(Boolean));
  const response = await fetch(url, {
    ...options,
    signal,
    headers: { 'Heddle-Page': '1', 'Content-Type': 'application/json' },
  });
  const offset = Date.parse(response.headers.get('Date')) - Date.now();
  clockOffset = Math.abs(offset) > 5000 ? offset : 0;
  // The server responds to the reload with the sign-in page, and opens this view after the next sign-in.
  if (response.status === 401 && !isSigningOut) location.reload();
  if (response.ok) return response.status === 204 ? null : response.json();
  const errorBody = await response.json().catch(() => ({}));
  throw new APIError(response.status, errorBody.message ?? `the server responded with status ${response.status}`);
}

export const getJSON = (url, query = {}, signal = undefined) => sendRequest(appendQuery(url, query), { signal });

export const postJSON = (url, body, signal) => sendRequest(url, { method: 'POST', body: JSON.stringify(body), signal });

/**
 * @param {string} url
 * @param {object} body
 */
export const putJSON = (url, body) => sendRequest(url, { method: 'PUT', body: JSON.stringify(body) });

/** Ends the browser session, and opens the sign-in page. */
export async function signOut() {
  isSigningOut = true;
  try {
    await postJSON('/sign-out');
  } catch (error) {
    isSigningOut = false;
    // The session has already ended if the status is 401.
    if (error.status !== 401) throw error;
  }
  location.assign('/sign-in');
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
