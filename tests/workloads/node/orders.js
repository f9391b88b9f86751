// Obeys orders: keeps objects, counts them as V8 does, fails a call, or from then on
// spends time in known shares.
'use strict';

const fs = require('node:fs');
const readline = require('node:readline');
const v8 = require('node:v8');

class Visit {
  page = { path: `/product/${Math.random()}` };
}
class Sale extends Visit {}

const site = { visits: [], sales: new Set() };

function spin(turns) {
  let sum = 0;
  for (let turn = 0; turn < turns; turn++) sum = (sum * 31 + turn) | 0;
  return sum;
}

// Turns of a fixed length could fall in step with the sampling.
const heavy = () => spin(Math.random() * 7e5);
const light = () => spin(Math.random() * 3e5);

// The objects of each class in a heap snapshot, and the bytes of those that have no table.
function snapshot() {
  const { snapshot: { meta }, nodes, strings } = JSON.parse(fs.readFileSync(v8.writeHeapSnapshot(process.argv[2])));
  const counts = { Visit: 0, Sale: 0, Object: 0, VisitBytes: 0 };
  for (let at = 0; at < nodes.length; at += meta.node_fields.length) {
    const name = strings[nodes[at + 1]];
    if (meta.node_types[0][nodes[at]] !== 'object' || !Object.hasOwn(counts, name)) continue;
    counts[name]++;
    if (name === 'Visit') counts.VisitBytes += nodes[at + meta.node_fields.indexOf('self_size')];
  }
  return counts;
}

const orders = {
  keep() {
    for (let turn = 0; turn < 20_000; turn++) site.visits.push(new Visit(), new Visit());
    for (let turn = 0; turn < 10_000; turn++) site.sales.add(new Sale());
  },
  snapshot,
  split() {
    [heavy(), light()].join();
    setImmediate(orders.split);
  },
  open() {
    fs.existsSync('/nonexistent/shop.conf'); // missing
  },
};

readline.createInterface({ input: process.stdin }).on('line', (order) => {
  console.log(Object.entries(orders[order]() ?? { done: 1 }).map((pair) => pair.join('=')).join(' '));
});
console.log('ready');
