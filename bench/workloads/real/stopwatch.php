<?php
// Times each job with one Stopwatch of Symfony's, which keeps every period until it is reset.

use Symfony\Component\Stopwatch\Stopwatch;

require 'Symfony/Component/Stopwatch/autoload.php';
require __DIR__ . '/service.php';

function run_job(Stopwatch $stopwatch, int $number): void
{
    $stopwatch->start('job');
    md5("job $number");
    $stopwatch->stop('job'); // leaks here
}

[$stopwatch, $resets] = [new Stopwatch(), in_array('fixed', $argv)];
serve(1500, function (int $number) use ($stopwatch, $resets): void {
    run_job($stopwatch, $number);
    if ($resets) {
        $stopwatch->reset();
    }
});
