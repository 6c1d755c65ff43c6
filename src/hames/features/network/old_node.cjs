// Send fetch() through the proxy on a Node that does not know NODE_USE_ENV_PROXY (before 22.21).
// NODE_OPTIONS loads this. Nothing happens until the first call.
"use strict";

const DISPATCHER = Symbol.for("undici.globalDispatcher.1");
const plainFetch = globalThis.fetch;

function connect({ hostname, port, protocol, servername }, done) {
  const host = hostname.replace(/^\[|\]$/g, "");
  port = Number(port) || (protocol === "https:" ? 443 : 80);
  const secure = (socket) => {
    if (protocol !== "https:") return done(null, socket);
    const tls = require("tls").connect({ socket, host, servername: servername || undefined });
    tls.once("error", done).once("secureConnect", () => done(null, tls.off("error", done)));
  };
  if (!process.env.HTTPS_PROXY || (process.env.NO_PROXY || "").split(",").includes(host)) {
    const socket = require("net").connect({ host, port, autoSelectFamily: true });
    socket.once("error", done).once("connect", () => secure(socket.off("error", done)));
    return;
  }
  const proxy = new URL(process.env.HTTPS_PROXY);
  const login = Buffer.from(`${proxy.username}:${proxy.password}`).toString("base64");
  const path = host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
  const headers = { host: path, "proxy-authorization": `Basic ${login}` };
  require("http")
    .request({ host: proxy.hostname, port: proxy.port, method: "CONNECT", path, headers })
    .once("error", done)
    .once("connect", ({ statusCode, statusMessage }, socket) => {
      if (statusCode === 200) return secure(socket);
      socket.destroy();
      done(new Error(`The proxy answered ${statusCode} ${statusMessage} for ${path}`));
    })
    .end();
}

if (plainFetch && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  let isSetUp = false;
  globalThis.fetch = function fetch(...args) {
    if (!isSetUp) {
      isSetUp = true;
      new Headers(); // loads Node's HTTP client, whose Agent is not exported
      const Agent = globalThis[DISPATCHER]?.constructor;
      if (Agent?.name === "Agent") globalThis[DISPATCHER] = new Agent({ connect });
    }
    return plainFetch.apply(this, args);
  };
}
