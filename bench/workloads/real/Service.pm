# The loop of the services in Perl: ordinary requests, and a case's own handler.
package Service;

use v5.32;
use warnings;
use constant { TICKS_PER_SECOND => 20, ORDINARY_PER_TICK => 3, RECENT_PAGES => 64 };

my @recent_pages;

sub render_page {
    my @rows = map { +{ id => $_, name => "item $_" } } 1 .. rand 40;
    push @recent_pages, join '', map {"<li id=$_->{id}>$_->{name}</li>"} @rows;
    shift @recent_pages if @recent_pages > RECENT_PAGES;
    return;
}

sub now { return Time::HiRes::clock_gettime(Time::HiRes::CLOCK_MONOTONIC()) }

sub serve {
    my ($per_second, $handle) = @_;
    require Time::HiRes;
    STDOUT->autoflush;
    say 'ready';
    my ($began, $handled) = (now(), 0);
    for (my $tick = 1;; $tick++) {
        render_page() for 1 .. ORDINARY_PER_TICK;
        $handle->($handled++) while $handled < $tick * $per_second / TICKS_PER_SECOND;
        my $early = $began + $tick / TICKS_PER_SECOND - now();
        Time::HiRes::sleep($early) if $early > 0;
    }
}

1;
