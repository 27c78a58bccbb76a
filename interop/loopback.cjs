// Preloaded into every Node program of these tests. Some of them, such as
// server-everything, listen on all interfaces and have no setting for that.
const { Server } = require("node:net");

const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  const namesOnlyAPort = /^\d+$/.test(port) && typeof rest[0] !== "string";
  return namesOnlyAPort ? listen.call(this, port, "127.0.0.1", ...rest) : listen.call(this, port, ...rest);
};
