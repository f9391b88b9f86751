# Encodes messages as Latin-1 where they fit in it, and otherwise as UTF-8.
use v5.32;
use warnings;

require Encode;
require Service;

my $latin1 = Encode::find_encoding('iso-8859-1');

sub encode_message {
    my ($number) = @_;
    my $text = 'Thank you for your order. ' x (40 + $number % 80) . ($number % 2 ? "\x{20ac}" : '$');
    my $strictly = Encode::FB_CROAK() | Encode::LEAVE_SRC();
    my $bytes = eval { $latin1->encode($text, $strictly) };    # leaks here
    return $bytes // Encode::encode_utf8($text);
}

Service::serve(200, \&encode_message);
