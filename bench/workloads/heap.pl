# Holds as many megabytes as its argument says, in objects that each have a string and an array.
# With a second argument, it adds half a megabyte a second.
use v5.32;
use warnings;
use Time::HiRes qw(sleep);

my @kept;

sub keep {
    push @kept, bless { text => 't' x (50 + $_ * 7919 % 950), tags => [$_, undef] }, 'Record' for 1 .. shift;
    return;
}

keep($ARGV[0] * 1e6 / 990);
STDOUT->autoflush;
say 'ready';
keep(50) while $ARGV[1] && sleep 0.1;
readline STDIN;
