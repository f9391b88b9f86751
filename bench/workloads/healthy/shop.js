// A healthy HTTP application, with a bounded cache, expiring sessions and a pool of buffers.
'use strict';

const http = require('node:http');
const zlib = require('node:zlib');

const CACHED_PRODUCTS = 1000;
const SESSION_MILLISECONDS = 120_000;

const products = new Map();
const sessions = new Map();
const buffers = [];

function render(number) {
  const review = (_, row) => ({ stars: row % 5, text: `review ${row} of ${number}` });
  return JSON.stringify({ id: number, reviews: Array.from({ length: number % 150 }, review) });
}

function product(number, response) {
  const page = products.get(number) ?? render(number);
  products.delete(number);
  if (products.size >= CACHED_PRODUCTS) products.delete(products.keys().next().value);
  products.set(number, page);
  response.end(page);
}

function session(number, response) {
  const earlier = sessions.get(number);
  clearTimeout(earlier?.timer);
  const basket = [...(earlier?.basket.slice(-9) ?? []), `item ${number} `.repeat(100)];
  const timer = setTimeout(() => sessions.delete(number), SESSION_MILLISECONDS);
  sessions.set(number, { basket, timer });
  response.end(String(basket.length));
}

function report(number, response) {
  const buffer = buffers.pop() ?? Buffer.alloc(256 * 1024);
  const rows = Array.from({ length: number % 3000 }, (_, row) => `${row},${row * number}`);
  const length = buffer.write(rows.join('\n'));
  zlib.deflate(buffer.subarray(0, length), { level: 1 }, (error, packed) => {
    if (error) throw error;
    buffers.push(buffer);
    response.end(packed);
  });
}

exports.routes = { ready: product, product, session, report };

function answer(request, response) {
  const [, route, number] = request.url.split('/');
  exports.routes[route](Number(number), response);
}

if (require.main === module) http.createServer(answer).listen(Number(process.argv[2]), '127.0.0.1');
