// Keeps objects in the way that its argument names, about 200 KB of them a second.
// Another line makes fifty times as many of the same class.
'use strict';

const { EventEmitter } = require('node:events');

const KEPT_EACH = 80;
const CACHED = 4000;
const SPEED = Number(process.env.SPEED ?? 1);

class Order {
  constructor(number) {
    this.number = number;
    this.items = [number, number + 1];
  }
}

class Shop {
  #sold = [];

  sell(order) {
    this.#sold.push(order); // keeps array
  }
}

const orders = new Map();
const shop = new Shop();
const bus = new EventEmitter().setMaxListeners(0);
const pages = [];
const byNumber = [];
const addon = process.env.ADDON && require(process.env.ADDON);
let numbers = 0;
let batch = [];

function counter() {
  const byName = {};
  return (order) => {
    byName[`${process.env.SECRET}${order.number}`] = order; // keeps object
  };
}
const count = counter();

const ways = {
  map() {
    const order = new Order(++numbers);
    orders.set(numbers, order); // keeps map
  },
  bounded() {
    ways.map();
    orders.delete(numbers - CACHED);
  },
  array() {
    shop.sell(new Order(++numbers));
  },
  indices() {
    const order = new Order(++numbers);
    byNumber[byNumber.length] = order; // keeps indices
    batch.push(order);
  },
  object() {
    count(new Order(++numbers));
  },
  listeners() {
    const order = new Order(++numbers);
    bus.on('sale', () => order); // keeps listeners
  },
  buffers() {
    if (++numbers % KEPT_EACH === 0) pages.push(Buffer.alloc(10_000, 1)); // keeps buffers
  },
  addon() {
    if (++numbers % KEPT_EACH === 0) addon.lose(10_000); // keeps addon
  },
};

function churn() {
  for (let turn = 0; turn < KEPT_EACH; turn++) {
    batch = Array.from({ length: 50 }, (_, number) => new Order(number)); // churns
  }
  return batch;
}

const way = ways[process.argv[2]];
while (way === ways.bounded && numbers < CACHED) way();
setInterval(() => {
  churn();
  for (let turn = 0; turn < KEPT_EACH * SPEED; turn++) way();
}, 50);
console.log('ready');
