// Makes a logger for each request, with the request's number in its name.
'use strict';

const createDebug = require('debug');
const { serve } = require('./service');

function handle(number) {
  const log = createDebug(`shop:request:${number}`); // leaks here
  log('begun');
}

serve(700, handle);
