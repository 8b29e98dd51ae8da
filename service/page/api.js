// Calls to the service, with the key that this tab holds.

export const key = {
  get: () => sessionStorage.getItem("key"),
  set: (value) => (value ? sessionStorage.setItem("key", value) : sessionStorage.removeItem("key")),
};

const READ_SECONDS = 60;

// A failure throws an Error. If the service answered, the error has its `status` and the `param` at fault.
export async function call(method, path, body, { headers = {}, seconds } = {}) {
  if (key.get()) headers = { ...headers, Authorization: `Bearer ${key.get()}` };
  if (body && !(body instanceof FormData)) {
    headers = { ...headers, "Content-Type": "application/json" };
    body = JSON.stringify(body);
  }
  const signal = seconds && AbortSignal.timeout(1000 * seconds);
  const response = await fetch(`v1/${path}`, { method, headers, body, signal }).catch(() => {
    throw new Error(signal?.aborted ? `The service gave no answer in ${seconds} seconds.` : "The service does not answer.");
  });
  if (response.ok) return response;
  const { error } = (await response.json().catch(() => null)) ?? {};
  const message = error?.message ?? `The service answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status, param: error?.param });
}

export const json = async (...request) => (await call(...request)).json();

// Parts of the query that are empty are left out.
export function get(path, query = {}, seconds = READ_SECONDS) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value || value === false));
  return json("GET", `${path}?${given}`, null, { seconds });
}

// Return null for what is gone, or is closed to this key.
export const getIfThere = (...request) =>
  get(...request).catch((error) => ([403, 404].includes(error.status) ? null : Promise.reject(error)));

// Return every entry of a list that comes in pages.
export async function getAll(path) {
  const entries = [];
  for (let more = true; more; ) {
    const page = await get(path, { limit: 1000, after: entries.at(-1)?.id });
    entries.push(...page.data);
    more = page.has_more;
  }
  return entries;
}
