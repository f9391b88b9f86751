// Renders a message whose template has the request's number in it. An argument turns the cache off.
'use strict';

const mustache = require('mustache');
const { serve } = require('./service');

if (process.argv[2] === 'fixed') mustache.templateCache = undefined;

function handle(number) {
  return mustache.render(`Order ${number} is ready, {{name}}.`, { name: 'Ada' }); // leaks here
}

serve(200, handle);
