// BullMQ, and socket.io's Redis adapter. The arguments are the nodes' ports.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { createAdapter } = require("@socket.io/redis-adapter");
const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");
const { createClient } = require("redis");
const { Server } = require("socket.io");
const { io } = require("socket.io-client");

const ports = process.argv.slice(2).map(Number);
const at = (node) => ({ connection: { host: "127.0.0.1", port: ports[node] } });

async function jobs() {
  const [queue, events] = [new Queue("sums", at(0)), new QueueEvents("sums", at(1))];
  await events.waitUntilReady();
  const work = async (job) => {
    if (job.name === "flaky" && job.attemptsMade === 0) throw new Error("once more");
    const children = Object.values(await job.getChildrenValues());
    return children.reduce((sum, value) => sum + value, job.data.n);
  };
  new Worker("sums", work, at(2));

  const added = [
    await queue.add("plain", { n: 1 }),
    await queue.add("delayed", { n: 2 }, { delay: 300 }),
    await queue.add("urgent", { n: 3 }, { priority: 1 }),
    await queue.add("flaky", { n: 4 }, { attempts: 2 }),
  ];
  const children = [5, 6].map((n) => ({ name: "child", queueName: "sums", data: { n } }));
  added.push((await new FlowProducer(at(0)).add({ name: "parent", queueName: "sums", data: { n: 0 }, children })).job);
  assert.deepEqual(await Promise.all(added.map((job) => job.waitUntilFinished(events))), [1, 2, 3, 4, 11]);
  assert.equal(await queue.getCompletedCount(), 7);
}

async function chatServer(port) {
  const publisher = await createClient({ url: `redis://127.0.0.1:${port}` }).connect();
  const subscriber = await publisher.duplicate().connect();
  const http = createServer().listen(0, "127.0.0.1");
  const server = new Server(http, { adapter: createAdapter(publisher, subscriber) });
  await once(http, "listening");
  // Its reply follows those to the adapter's subscriptions.
  await subscriber.ping();
  return [server, `http://127.0.0.1:${http.address().port}`];
}

async function chat() {
  const [[first], [second, url]] = [await chatServer(ports[0]), await chatServer(ports[1])];
  const visitor = io(url);
  const [socket] = await once(second, "connection");
  socket.join("lobby");
  const heard = new Promise((resolve) => visitor.on("news", resolve));
  first.to("lobby").emit("news", "hello");
  assert.equal(await heard, "hello");
  assert.deepEqual((await first.in("lobby").fetchSockets()).map((it) => it.id), [socket.id]);
}

jobs().then(chat).then(() => {
  console.log("done");
  process.exit(0);
});
