<?php
// Looks up a visitor's settings, whose names are put together. Most visitors have no account.

require __DIR__ . '/service.php';

function setting(?object $account, string $section): mixed
{
    return $account?->{$section . '_is_shown_on_the_front_page_of_the_shop'}; // leaks here
}

serve(2000, fn ($number) => setting($number % 10 ? null : new class {
    public function __get(string $name): bool
    {
        return true;
    }
}, 'section' . $number % 7));
