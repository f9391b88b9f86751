// Prices each order's items, with one signal for all requests so that a shutdown can abort them.
'use strict';

const { setMaxListeners } = require('node:events');
const { default: pMap } = require('p-map');
const { serve } = require('./service');

const { signal } = new AbortController();
setMaxListeners(0, signal);

function handle(number) {
  return pMap([number, number + 1], async (item) => ({ item, cents: 100 }), { signal }); // leaks here
}

serve(60, handle);
