# Keeps small objects in the way that its argument names, about 100 KB of them a second.
# Other lines make a hundred times as many of the same class, and turn over a full cache of them.
# It is also a PSGI application.
use v5.32;
use warnings;
use Time::HiRes qw(sleep);

our (%SESSIONS, @RECENT, $chain);
my ($cached, $kept_each, $numbers) = (2000, 20, 1000);

sub Session::new {
    my ($class, $number) = @_;
    return bless { number => $number }, $class; # constructs
}

sub churn {
    for (1 .. $kept_each) {
        my @batch = map { Session->new($_) } 1 .. 100; # churns
    }
    return;
}

sub cache {
    for (1 .. shift // $kept_each) {
        push @RECENT, bless { number => ++$numbers }, 'Session'; # caches
        shift @RECENT if @RECENT > $cached;
    }
    return;
}

sub sessions {
    $SESSIONS{ ++$numbers } = Session->new($numbers) for 1 .. $kept_each; # keeps sessions
    return;
}

sub apart {
    for (1 .. $kept_each) {
        my $session = bless { number => ++$numbers }, 'Session'; # makes apart
        $SESSIONS{$numbers} = $session; # keeps apart
    }
    return;
}

sub linked {
    $chain = bless { number => ++$numbers, before => $chain }, 'Session' for 1 .. $kept_each; # keeps linked
    return;
}

sub cycles {
    for (1 .. $kept_each) {
        my $session = bless { number => ++$numbers }, 'Session'; # keeps cycles
        $session->{itself} = $session;
    }
    return;
}

sub healthy { return }

sub start {
    my $way = __PACKAGE__->can(shift);
    STDOUT->autoflush;
    say 'ready';
    while (1) {
        churn();
        cache();
        $way->() for 1 .. $ENV{SPEED} // 1;
        sleep 0.05;
    }
    return;
}

cache($cached);
start(@ARGV) unless caller;
my %steps = (login => \&sessions, page => \&churn, cached => \&cache);
my $application = sub {
    ($steps{ (split m{/}, shift->{PATH_INFO})[1] } // \&healthy)->();
    [200, ['Content-Length' => 2], ['ok']];
};
