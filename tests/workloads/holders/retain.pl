# Keeps as many objects as each order says, in the way that it names, and churns others meanwhile.
use v5.32;
use warnings;

my (@kept, $chain, $visits);
our %by_id;

sub visit {
    $visits++;
    return bless { before => shift }, 'Visit';
}

my %ways = (
    list => sub { push @kept, visit() },
    hash => sub { my $id = $visits; $by_id{$id} = visit() },
    chain => sub { $chain = visit($chain) },
    strings => sub { push @Registry::pages, 's' x (20_000 + shift) }, # keeps strings
    keys => sub { $by_id{ shift() . '.' x 20_000 . keys %by_id } = 1 },
    cycles => sub { my $visit = visit(); $visit->{before} = $visit },
);

STDOUT->autoflush;
say 'ready';
($visits, @Registry::pages) = 0;
while (1) {
    until (select my $ready = "\1", undef, undef, 0.005) {
        my @scraps = map { bless {}, 'Scrap' } 1 .. 100;
    }
    my ($way, $count) = split ' ', readline STDIN;
    $ways{$way}->($_) for 1 .. $count;
    say "visits=$visits";
}
