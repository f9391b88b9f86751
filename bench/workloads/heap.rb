# Holds as many megabytes as its argument says, in objects that each have a string and an array.
# With a second argument, it adds half a megabyte a second.

Record = Struct.new(:text, :tags)
def record(number) = Record.new("t" * (50 + number * 7919 % 950), [number, nil])
KEPT = Array.new(ARGV.first.to_i * 1_000_000 / 675) { record(_1) }
puts "ready"
$stdout.flush
75.times { KEPT << record(_1) } while ARGV[1] && sleep(0.1)
$stdin.read
