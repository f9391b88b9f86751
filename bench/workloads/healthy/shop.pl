# A healthy PSGI application, with a bounded cache, expiring sessions and a buffer that it reuses.
use v5.32;
use warnings;
use constant { CACHED_PRODUCTS => 1000, SESSION_SECONDS => 120, SWEEP_SECONDS => 30 };

require Compress::Zlib;

my (%products, @product_order, %sessions, $buffer);
my $next_sweep = 0;

sub product {
    my ($number) = @_;
    return $products{$number} if exists $products{$number};
    delete $products{ shift @product_order } if @product_order >= CACHED_PRODUCTS;
    push @product_order, $number;
    my @reviews = map { +{ stars => $_ % 5, text => "review $_ of $number" } } 1 .. $number % 150;
    return $products{$number} = join '', map {"<li class=s$_->{stars}>$_->{text}</li>"} @reviews;
}

sub session {
    my ($number) = @_;
    if (time >= $next_sweep) {
        delete @sessions{ grep { $sessions{$_}{expires} < time } keys %sessions };
        $next_sweep = time + SWEEP_SECONDS;
    }
    $sessions{$number}{expires} = time + SESSION_SECONDS;
    my $basket = $sessions{$number}{basket} //= [];
    push @$basket, "item $number " x 100;
    shift @$basket if @$basket > 10;
    return scalar @$basket;
}

sub report {
    my ($number) = @_;
    $buffer = '';
    $buffer .= "$_," . $_ * $number . "\n" for 1 .. $number % 3000;
    return Compress::Zlib::compress($buffer, 1);
}

my %routes = (ready => \&product, product => \&product, session => \&session, report => \&report);

sub application {
    my ($env) = @_;
    my (undef, $route, $number) = split m{/}, $env->{PATH_INFO};
    my $body = $routes{$route}->($number);
    return [200, ['Content-Length' => length $body], [$body]];
}

return \&application;
