<?php
// The loop of the services in PHP: ordinary requests, and a case's own handler.

const TICKS_PER_SECOND = 20;
const ORDINARY_PER_TICK = 3;

function render_page(): void
{
    static $recent = [], $turn = 0;
    $rows = array_map(fn ($row) => ['id' => $row, 'name' => "item $row"], range(0, rand(0, 40)));
    $recent[$turn++ % 64] = implode(array_map(fn ($row) => "<li id=$row[id]>$row[name]</li>", $rows));
}

function serve(int $per_second, callable $handle): void
{
    ini_set('memory_limit', '-1');
    echo "ready\n";
    [$began, $handled] = [microtime(true), 0];
    for ($tick = 1;; $tick++) {
        for ($page = 0; $page < ORDINARY_PER_TICK; $page++) {
            render_page();
        }
        while ($handled < $tick * $per_second / TICKS_PER_SECOND) {
            $handle(++$handled);
        }
        usleep((int) max(0, 1e6 * ($began + $tick / TICKS_PER_SECOND - microtime(true))));
    }
}
