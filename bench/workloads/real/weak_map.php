<?php
// Notes each request's context in a WeakMap, by the request. The context refers back to it.

require __DIR__ . '/service.php';

final class Request
{
    public function __construct(public int $number)
    {
    }
}

final class Context
{
    public function __construct(public Request $request)
    {
    }
}

function handle(int $number): void
{
    static $contexts = new WeakMap();
    $request = new Request($number); // leaks here
    $contexts[$request] = new Context($request); // leaks here
}

serve(800, 'handle');
