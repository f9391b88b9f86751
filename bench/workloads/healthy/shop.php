<?php
// A healthy site for FPM. Nothing outlives a request but OPcache's code and the files of sessions.

final class Review
{
    public ?Product $product = null;

    public function __construct(public int $stars, public string $text)
    {
    }
}

final class Product
{
    public static array $loaded = [];
    public array $reviews = [];

    public static function load(int $number): self
    {
        $product = self::$loaded[$number] = new self();
        for ($row = 0; $row < $number % 150; $row++) {
            $review = $product->reviews[] = new Review($row % 5, "review $row of $number");
            $review->product = $product;
        }
        return $product;
    }
}

function product(int $number): string
{
    $texts = array_column(Product::load($number)->reviews, 'text');
    return json_encode(['id' => $number, 'reviews' => preg_replace('/\d+/', '#$0', $texts)]);
}

function session(int $number): string
{
    session_id('visitor' . $number % 500);
    session_start();
    $_SESSION['basket'] = [...array_slice($_SESSION['basket'] ?? [], -9), str_repeat("item $number ", 100)];
    return (string) count($_SESSION['basket']);
}

function report(int $number): string
{
    $rows = array_map(fn ($row) => $row . ',' . $row * $number, range(0, $number % 3000 * 20));
    return gzdeflate(implode("\n", $rows), 1);
}

[, $route, $number] = explode('/', $_SERVER['REQUEST_URI']);
echo match ($route) {
    'ready', 'product' => product((int) $number),
    'session' => session((int) $number),
    'report' => report((int) $number),
};
