// Asks a backend, with one token for all requests so that a shutdown can cancel them.
'use strict';

const http = require('node:http');
const axios = require('axios');
const { serve } = require('./service');

const shutdown = axios.CancelToken.source();
const httpAgent = new http.Agent({ keepAlive: true });
const backend = http.createServer((_, response) => response.end('{}'));

function handle(number) {
  const url = `http://127.0.0.1:${backend.address().port}/stock/${number}`;
  axios.get(url, { cancelToken: shutdown.token, httpAgent, proxy: false }).catch(() => {}); // leaks here
}

backend.listen(0, '127.0.0.1', () => serve(20, handle));
