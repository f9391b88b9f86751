// The loop of the services in JavaScript: ordinary requests, and a case's own handler.
'use strict';

const TICKS_PER_SECOND = 20;
const ORDINARY_PER_TICK = 3;
const recentPages = [];

function renderPage() {
  const rows = Array.from({ length: Math.random() * 40 }, (_, id) => ({ id, name: `item ${id}` }));
  recentPages.push(rows.map(({ id, name }) => `<li id=${id}>${name}</li>`).join(''));
  if (recentPages.length > 64) recentPages.shift();
}

exports.serve = (perSecond, handle) => {
  let [ticks, handled] = [0, 0];
  setInterval(() => {
    for (let page = 0; page < ORDINARY_PER_TICK; page++) renderPage();
    for (ticks++; handled < (ticks * perSecond) / TICKS_PER_SECOND; ) handle(++handled);
  }, 1000 / TICKS_PER_SECOND);
  console.log('ready');
};
