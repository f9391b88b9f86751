// Checks each order against a schema that is written out where it is used.
'use strict';

const Ajv = require('ajv');
const { serve } = require('./service');

const ajv = new Ajv();

function handle(number) {
  const schema = { type: 'object', required: ['id'], properties: { id: { type: 'integer' } } };
  return ajv.validate(schema, { id: number }); // leaks here
}

serve(30, handle);
