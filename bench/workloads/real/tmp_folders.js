// Makes a temporary folder for each request, and removes it as the package advises.
'use strict';

const tmp = require('tmp');
const { serve } = require('./service');

function handle(number) {
  const folder = tmp.dirSync({ prefix: `upload-${number}-` }); // leaks here
  folder.removeCallback();
}

serve(300, handle);
