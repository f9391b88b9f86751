<?php
// Runs queries over rows in memory. Each filter is an iterator that calls back into its query.

require __DIR__ . '/service.php';

final class Query
{
    private Iterator $rows;

    public function __construct(array $rows)
    {
        $this->rows = new ArrayIterator($rows); // leaks here
    }

    public function where(int $divisor): self
    {
        $this->rows = new CallbackFilterIterator($this->rows, fn ($row) => $row % $divisor === 0); // leaks here
        return $this;
    }

    public function count(): int
    {
        return iterator_count($this->rows);
    }
}

serve(100, fn ($number) => (new Query([$number, 6, 12]))->where(2)->where(3)->count()); // leaks here
