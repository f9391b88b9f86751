# As faults.c.
use strict;
use warnings;
use IO::Select;
use IO::Socket::INET;

sub handle {
    my ($refusing, $slow) = @_;
    open(my $present, '<', '/etc/passwd') or die;
    open(my $absent, '<', '/nonexistent/shop.conf') and die; # missing
    IO::Socket::INET->new("127.0.0.1:$refusing") and die; # refused
    my $connection = IO::Socket::INET->new("127.0.0.1:$slow") or die;
    IO::Select->new($connection)->can_read; # slow
}

$| = 1;
print "ready\n";
while (<STDIN>) {
    handle(@ARGV);
    print "done\n";
}
