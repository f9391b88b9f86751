<?php
// Imports rows through Doctrine's DBAL, whose logger for debugging is left on.

use Doctrine\DBAL\Connection;
use Doctrine\DBAL\DriverManager;
use Doctrine\DBAL\Logging\DebugStack;

require 'Doctrine/DBAL/autoload.php';
require __DIR__ . '/service.php';

function import(Connection $database, int $number): void
{
    $row = [$number % 100, "price of $number"];
    $database->executeStatement('REPLACE INTO prices VALUES (?, ?)', $row); // leaks here
}

$database = DriverManager::getConnection(['driver' => 'pdo_sqlite', 'memory' => true]);
$database->executeStatement('CREATE TABLE prices (id INTEGER PRIMARY KEY, price TEXT)');
$database->getConfiguration()->setSQLLogger(in_array('fixed', $argv) ? null : new DebugStack());
serve(300, fn ($number) => import($database, $number));
