<?php
// Puts a stream wrapper in place for the length of each job, as libraries that patch files do.

require __DIR__ . '/service.php';

final class Template
{
    public $context;
}

function run_job(): void
{
    stream_wrapper_register('template', Template::class); // leaks here
    stream_wrapper_unregister('template');
}

serve(1200, 'run_job');
