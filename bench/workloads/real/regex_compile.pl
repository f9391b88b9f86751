# Searches a title for phrases, each of which becomes a pattern.
# The leak needs the default rules for characters, which `use v5.12` and later replace.
use strict;
use warnings;

require Service;

sub search {
    my ($number) = @_;
    my $pattern = join '\s', 'blue', 'kettle', $number % 1000;
    return 'Blue Kettle 42' =~ /$pattern/i;    # leaks here
}

Service::serve(500, \&search);
