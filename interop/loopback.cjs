// Preloaded into Node, this makes every server listen on loopback only. Some of those
// under test have no option for that, and would listen on all interfaces.
//
// Giving listen() a host would make it bind later, after a lookup, and the conformance
// suite reads its port at once. So this replaces the step that binds.
const { Server } = require("node:net");

const bind = Server.prototype._listen2;
Server.prototype._listen2 = function (address, port, family, ...rest) {
  const isEverywhere = port >= 0 && [null, undefined, "0.0.0.0", "::"].includes(address);
  return isEverywhere ? bind.call(this, "127.0.0.1", port, 4, ...rest) : bind.call(this, address, port, family, ...rest);
};
