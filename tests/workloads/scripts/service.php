<?php
// Spends its time and makes its syscalls in known shares, when it is told to.

function cpu_seconds(): float
{
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec']
        + ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) / 1e6;
}

function spin(float $seconds): void
{
    for ($stop = cpu_seconds() + $seconds; cpu_seconds() < $stop;) {
        for ($turn = 0; $turn < 5000; $turn++);
    }
}

function heavy(): void
{
    spin(0.021);
}

function light(): void
{
    spin(0.009);
}

function ask(): void
{
    for ($turn = 0; $turn < 10; $turn++) {
        array_map(fn () => posix_getppid(), [1, 2, 3]); # asks often
        posix_getppid(); # asks seldom
    }
    usleep(1000);
}

echo "ready\n";
while ($order = rtrim(fgets(STDIN))) {
    for ($turn = 0; $order === 'split' && $turn < 500; $turn++) {
        heavy();
        light();
    }
    for ($turn = 0; $order === 'ask' && $turn < 3000; $turn++) {
        ask();
    }
    for ($turn = 0; $order === 'collect' && $turn < 100_000; $turn++) {
        $cycle = new stdClass();
        $cycle->itself = $cycle;
    }
    echo 'collections=', gc_status()['runs'], "\n";
}
