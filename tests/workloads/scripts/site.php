<?php
// A site for FPM. `/export` is one request that grows for long, and `/native` leaks from malloc.

namespace Site;

final class Row
{
    public function __construct(public string $text)
    {
    }
}

final class Export
{
    public static array $rows = [];

    public static function run(int $seconds): void
    {
        for ($stop = microtime(true) + $seconds; microtime(true) < $stop; usleep(10_000)) {
            for ($row = 0; $row < 100; $row++) {
                self::$rows[] = new Row(str_repeat('r', 50));
            }
        }
    }
}

function native(): void
{
    $library = \FFI::cdef('void *calloc(size_t, size_t);');
    \FFI::memset($library->calloc(1, 20_000), 1, 20_000); # leaks native
}

[, $route, $number] = explode('/', $_SERVER['REQUEST_URI']);
$page = array_map(fn ($row) => new Row("row $row"), range(0, $number % 2000));
match ($route) {
    'export' => Export::run((int) $number),
    'native' => native(),
    default => null,
};
echo count($page);
