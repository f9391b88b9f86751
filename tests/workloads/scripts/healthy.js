// Makes ever more garbage for its first seconds, so V8 enlarges its young generation, and keeps none.
let recent = [];
const started = Date.now();
setInterval(() => {
  const count = Math.min(Date.now() - started, 8000) / 2;
  recent = Array.from({ length: count }, (_, id) => ({ id, name: `visitor ${id}` }));
}, 10);
process.stdin.on("end", () => process.exit(recent.length > 0 ? 0 : 1)).resume();
console.log("ready");
