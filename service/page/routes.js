// The page's addresses. They follow the #, so the service has one page to serve and a proxy needs no rule.

export function address(parts, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${parts.map(encodeURIComponent).join("/")}${given && `?${given}`}`;
}

export const verifierAddress = (name) => address(["verifiers", name]);

export const jobAddress = (id, tab, query) => address(["jobs", id, tab].filter(Boolean), query);

export const reviewAddress = (name) => address(["review", name]);

export function currentRoute() {
  const [, path, search] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    return { path, parts: path.split("/").filter(Boolean).map(decodeURIComponent), query };
  } catch {
    return { path, parts: [path], query };
  }
}

export const go = (to) => location.assign(to);
