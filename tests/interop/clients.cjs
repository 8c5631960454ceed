// ioredis, and connect-redis over node-redis. The arguments are the nodes' ports.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { RedisStore } = require("connect-redis");
const express = require("express");
const session = require("express-session");
const Redis = require("ioredis");
const { createClient } = require("redis");

const ports = process.argv.slice(2).map(Number);

async function site(port) {
  const client = await createClient({ url: `redis://127.0.0.1:${port}` }).connect();
  const store = new RedisStore({ client });
  const app = express().use(session({ store, secret: "test", resave: false, saveUninitialized: false }));
  app.get("/login", (request, response) => response.send(request.session.user = "ada"));
  app.get("/me", (request, response) => response.send(request.session.user ?? "nobody"));
  app.get("/logout", (request, response) => request.session.destroy(() => response.end()));
  const server = app.listen(0, "127.0.0.1");
  await once(server, "listening");
  return (path, cookie = "") => fetch(`http://127.0.0.1:${server.address().port}${path}`, { headers: { cookie } });
}

async function main() {
  const io = new Redis(ports[0], "127.0.0.1");
  const replies = await io.multi().zadd("board", 2, "b", 1, "a").zrange("board", 0, -1).incr("games").exec();
  assert.deepEqual(replies, [[null, 2], [null, ["a", "b"]], [null, 1]]);
  assert.equal(await io.set("once", "1", "EX", 60, "NX"), "OK");
  assert.equal(await io.set("once", "2", "EX", 60, "NX"), null);

  const [first, second] = [await site(ports[1]), await site(ports[2])];
  const login = await first("/login");
  await login.text();
  const cookie = login.headers.get("set-cookie").split(";")[0];
  assert.equal(await (await second("/me", cookie)).text(), "ada");
  await second("/logout", cookie);
  assert.equal(await (await first("/me", cookie)).text(), "nobody");
  console.log("done");
  process.exit(0);
}

main();
