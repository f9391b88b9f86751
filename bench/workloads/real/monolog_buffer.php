<?php
// Logs each message that it consumes. Monolog holds the records back until an error, which never comes.

use Monolog\Handler\FingersCrossedHandler;
use Monolog\Handler\StreamHandler;
use Monolog\Logger;

require 'Monolog/autoload.php';
require __DIR__ . '/service.php';

final class Consumer
{
    public function __construct(private Logger $logger)
    {
    }

    public function consume(int $number): void
    {
        $this->logger->info('Received message {id}', ['id' => $number]); // leaks here
    }
}

$buffer_size = in_array('fixed', $argv) ? 50 : 0;
$handler = new FingersCrossedHandler(new StreamHandler('php://stderr'), Logger::ERROR, $buffer_size);
$consumer = new Consumer(new Logger('messenger', [$handler]));
serve(200, $consumer->consume(...));
