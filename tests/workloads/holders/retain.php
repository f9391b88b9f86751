<?php
// Keeps as many objects as each order says, in the way that it names, and churns others meanwhile.

final class Visit
{
    public function __construct(public ?Visit $before = null)
    {
        Registry::$visits++;
    }
}

final class Scrap
{
}

final class Registry
{
    public static int $visits = 0;
    public static array $kept = [];
    public static array $pages = [];
}

function by_id(): void
{
    static $visits = [];
    $visits[-Registry::$visits] = new Visit();
}

function cycle(): void
{
    $visit = new Visit();
    $visit->before = $visit;
}

gc_disable();
$chain = null;
echo "ready\n";
while (true) {
    for ($ready = [STDIN], $none = null; !stream_select($ready, $none, $none, 0, 5000); $ready = [STDIN]) {
        $scraps = array_map(fn () => new Scrap(), range(1, 100));
    }
    [$way, $count] = explode(' ', rtrim(fgets(STDIN)));
    for ($turn = 0; $turn < $count; $turn++) {
        match ($way) {
            'list' => Registry::$kept[] = new Visit(),
            'hash' => by_id(),
            'chain' => $chain = new Visit($chain),
            'strings' => Registry::$pages[] = str_repeat('s', 20_000 + $turn),
            'cycles' => cycle(),
        };
    }
    echo 'visits=', Registry::$visits, ' used=', memory_get_usage(), "\n";
}
