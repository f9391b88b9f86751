# Filters batches of readings through a rule that is given as code.
use v5.32;
use warnings;

require Service;

my $is_odd = sub { $_[0] % 2 };

sub filter_batch {
    my ($number) = @_;

    # The category of smartmatch's warning differs between versions.
    no warnings;
    return scalar grep { $_ ~~ $is_odd } $number .. $number + 49;    # leaks here
}

Service::serve(100, \&filter_batch);
