// What the service last said of its models, which every view names things by.

import { get, getAll } from "./api.js";

export const state = { access: null, deltas: [], models: [], aliases: [] };

export const may = (scope) => state.access.scopes.includes(scope);

// Load the lists, and return the error of one that failed. That one keeps what it had.
export async function loadState() {
  const results = await Promise.allSettled([
    get("models").then(({ data }) => (state.models = data)),
    get("aliases").then(({ data }) => (state.aliases = data)),
    may("jobs") && getAll("deltas").then((deltas) => (state.deltas = deltas)),
  ]);
  return results.find((result) => result.reason)?.reason;
}

export const findDelta = (id) => state.deltas.find((delta) => delta.id === id);

export const findAlias = (name) => state.aliases.find((alias) => alias.name === name);

// A base that was loaded from a folder is also known by that folder's full path.
export const findServed = (name) => name && state.models.find((model) => model.id === name || model.source === name);

export const servedOfKind = (...kinds) => kinds.flatMap((kind) => state.models.filter((model) => model.kind === kind));

export const isActive = (job) => ["queued", "running"].includes(job.status);

export const requestRefresh = () => document.dispatchEvent(new Event("changed"));
