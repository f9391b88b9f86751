<?php
// As faults.c.

function handle(string $refusing, string $slow): void
{
    $present = fopen('/etc/passwd', 'r');
    file_exists('/nonexistent/shop.conf') && exit(1); # missing
    @stream_socket_client("tcp://127.0.0.1:$refusing") && exit(1); # refused
    $connection = stream_socket_client("tcp://127.0.0.1:$slow");
    fread($connection, 1); # slow
}

echo "ready\n";
while (fgets(STDIN)) {
    handle($argv[1], $argv[2]);
    echo "done\n";
}
