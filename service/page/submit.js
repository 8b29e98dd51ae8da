// Submitting a job so that it runs once, however often the user asks.

import { json } from "./api.js";
import { isActive } from "./state.js";

const attempts = new Map(); // for each request, its idempotency key and whether the service has answered it

// `crypto.randomUUID` exists only on HTTPS and localhost.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// Submit `request`, and return its job. The same request is the same job until that job has ended.
export async function submitJob(request) {
  const text = JSON.stringify(request);
  if (!attempts.has(text)) attempts.set(text, { key: newKey(), answered: false });
  const attempt = attempts.get(text);
  const job = await json("POST", "jobs", request, { headers: { "Idempotency-Key": attempt.key } });
  if (attempt.answered && !isActive(job)) {
    attempts.delete(text);
    return submitJob(request);
  }
  attempt.answered = true;
  return job;
}
