// Adds BullMQ jobs and works them off, with default settings. The arguments are the count, and the servers' ports.
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");

const [count, ...ports] = process.argv.slice(2).map(Number);
const at = (number) => ({ connection: { host: "127.0.0.1", port: ports[number % ports.length] } });
const ignore = () => {};
const [WORKERS, CONCURRENCY, JOBS_AT_ONCE] = [3, 16, 100];

/** @param {() => Promise<T>} call @returns {Promise<T>} @template T */
async function untilAnswered(call) {
  for (;;) {
    try {
      return await call();
    } catch {
      await sleep(100);
    }
  }
}

async function main() {
  const runs = new Array(count).fill(0);
  for (let number = 0; number < WORKERS; number++) {
    const work = async (job) => ++runs[job.data.number];
    new Worker("jobs", work, { ...at(number), concurrency: CONCURRENCY }).on("error", ignore);
  }
  const queue = new Queue("jobs", at(0)).on("error", ignore);
  await queue.waitUntilReady();

  const start = performance.now();
  for (let first = 0; first < count; first += JOBS_AT_ONCE) {
    // With ids, a repeat adds nothing.
    const job = (_, index) => ({ name: "job", data: { number: first + index }, opts: { jobId: `job-${first + index}` } });
    await untilAnswered(() => queue.addBulk(Array.from({ length: Math.min(JOBS_AT_ONCE, count - first) }, job)));
  }
  let ended = { completed: 0, failed: 0 };
  while (ended.completed + ended.failed < count) {
    await sleep(50);
    ended = await untilAnswered(() => queue.getJobCounts("completed", "failed"));
  }
  const seconds = (performance.now() - start) / 1000;
  const [never, twice] = [runs.filter((it) => it === 0).length, runs.filter((it) => it > 1).length];
  console.log(JSON.stringify({ seconds, ...ended, never, twice }));
  process.exit(0);
}

main();
