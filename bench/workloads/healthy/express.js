// The same shop in Express, with a router, middleware and JSON.
'use strict';

const express = require('express');
const { routes } = require('./shop');

const router = express.Router();
for (const [name, handle] of Object.entries(routes)) {
  router.get(`/${name}/:number`, (request, response) => handle(Number(request.params.number), response));
}

function timed(request, response, next) {
  response.locals.began = process.hrtime.bigint();
  response.set('X-Request', JSON.stringify({ path: request.path, query: request.query }));
  next();
}

express().use(express.json(), timed, router).listen(Number(process.argv[2]), '127.0.0.1');
