-- The suite's clients update these rows in place, so the table keeps its size.
CREATE TABLE orders (id integer PRIMARY KEY, customer integer, total integer, note text);
INSERT INTO orders
    SELECT id, id % 2000, id % 997, repeat(md5(id::text), 6) FROM generate_series(0, 49999) id;
CREATE INDEX ON orders (customer);
ANALYZE orders;
