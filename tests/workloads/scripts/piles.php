<?php
// Keeps small objects in the way that its argument names, about 200 KB of them a second.
// Other lines make fifty times as many of the same class, and turn over a full cache of them.

const CACHED = 2000;
const KEPT_EACH = 80;

final class Session
{
    public ?Session $before = null;

    public function __construct(public string $user)
    {
    }
}

final class Shop
{
    public static array $SESSIONS = [];
    public static array $recent = [];
    public static int $numbers = 1000;
}

function user(): string
{
    return 'user ' . ++Shop::$numbers;
}

function churn(): void
{
    for ($batches = 0; $batches < KEPT_EACH; $batches++) {
        for ($batch = []; count($batch) < 50;) {
            $batch[] = new Session(user()); # churns
        }
    }
}

function cache(): void
{
    static $turn = 0;
    Shop::$recent[$turn++ % CACHED] = new Session(user()); # caches
}

function sessions(): void
{
    Shop::$SESSIONS[] = new Session(user()); # keeps sessions
}

function apart(): void
{
    $session = new Session(user()); # makes apart
    Shop::$SESSIONS[Shop::$numbers * 7] = $session; # keeps apart
}

function linked(): void
{
    global $chain;
    $session = new Session(user()); # keeps linked
    [$session->before, $chain] = [$chain, $session];
}

// The VM stores no instruction before it joins two strings, so the frame still has the first line.
function joined(): void
{
    static $lines = [];
    $user = user();
    $line = $user . ' has logged in from a place with a rather long name, and is welcome'; # makes joined
    $lines[] = $line; # keeps joined
}

function queued(): void
{
    static $queue;
    ($queue ??= new SplQueue())->enqueue(new Session(user())); # keeps queued
}

function pages(): void
{
    global $pages;
    if (Shop::$numbers++ % 40 === 0) {
        $pages[] = str_repeat('p', 6000); # keeps pages
    }
}

function numbers(): void
{
    global $numbers;
    for ($turn = 0; $turn < 8; $turn++) {
        $numbers[] = $turn; # keeps numbers
    }
}

function appended(): void
{
    global $log;
    $log ??= str_repeat('l', 3 << 20);
    $log .= str_repeat('l', 125); # keeps appended
}

// The collector takes one off the count of all that `$shelf` leads to, and then puts it back.
function collected(): void
{
    static $shelf, $due = 0;
    ($shelf ??= new ArrayObject())->append(new Session(user())); # keeps collected
    if (microtime(true) > $due) {
        [$due, $copy] = [microtime(true) + 0.2, $shelf];
        unset($copy);
        gc_collect_cycles();
    }
}

function garbage(): void
{
    $session = new Session(user());
    $session->before = $session;
}

function healthy(): void
{
}

ini_set('memory_limit', '-1');
for ($turn = 0; $turn < CACHED; $turn++) {
    cache();
}
echo "ready\n";
while (true) {
    churn();
    for ($turn = 0; $turn < KEPT_EACH; $turn++) {
        cache();
    }
    for ($turn = 0; $turn < KEPT_EACH * (getenv('SPEED') ?: 1); $turn++) {
        $argv[1]();
    }
    usleep(50_000);
}
