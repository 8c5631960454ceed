// The cluster's rates. Nodes count from their start, so a rate is the difference of two polls.

import { Chart } from "./chart.js";

/** @import { Insight, Traffic } from "./wire.d.ts" */

const requestsChart = new Chart("rate", "/s");
const latencyChart = new Chart("latency", " ms");
const failuresChart = new Chart("failures", "/s");

/** @type {?{at: number, traffic: Traffic[]}} */
let previous = null;

/** Leaves a gap in the charts. */
export function interruptTraffic() {
  previous = null;
  for (const chart of [requestsChart, latencyChart, failuresChart]) chart.add(null);
}

/** Returns each node's requests per second. @param {Insight} insight */
export function showTraffic({ traffic, latency_bounds: bounds }) {
  /** @type {Map<string, number>} */
  const rates = new Map();
  const before = previous;
  if (!before) interruptTraffic();
  previous = { at: performance.now(), traffic };
  if (!before) return rates;

  const seconds = (previous.at - before.at) / 1000;
  const buckets = bounds.map(() => 0);
  let requests = 0;
  let failures = 0;
  for (const node of traffic) {
    const old = before.traffic.find((old) => old.name === node.name);
    // A node that is new or has restarted has no rate yet.
    if (!old || old.requests > node.requests) continue;
    rates.set(node.name, (node.requests - old.requests) / seconds);
    requests += node.requests - old.requests;
    failures += node.failures - old.failures;
    node.latencies.forEach((count, bucket) => {
      buckets[bucket] += count - old.latencies[bucket];
    });
  }

  requestsChart.add(requests / seconds);
  failuresChart.add(failures / seconds);
  const bound = bounds.find((_, bucket) => buckets[bucket] >= 0.99 * requests);
  if (requests === 0) latencyChart.add(null);
  else if (bound === undefined) latencyChart.add(1000 * Math.max(...bounds), "> ");
  else latencyChart.add(1000 * bound, "≤ ");
  return rates;
}
