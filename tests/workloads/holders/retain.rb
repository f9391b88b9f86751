# Keeps as many objects as each order says, in the way that it names, and churns others meanwhile.

KEPT = []
$by_id = {}
$chain = nil

class Visit
  def initialize(before = nil)
    @before = before
  end
end

class Scrap; end

module Registry
  @pages = []
  def self.pages = @pages
end

def keep(way, number)
  case way
  when "list" then KEPT << Visit.new
  when "hash" then $by_id[$by_id.size] = Visit.new
  when "delete" then $by_id.delete(2 * number)
  when "chain" then $chain = Visit.new($chain)
  when "thread" then (Thread.current[:visits] ||= []) << Visit.new
  when "strings" then Registry.pages << "s" * (20_000 + number) # keeps strings
  end
end

$stdout.sync = true
puts "ready"
loop do
  Array.new(100) { Scrap.new } until IO.select([$stdin], nil, nil, 0.001)
  way, count = $stdin.readline.split
  count.to_i.times { |number| keep(way, number) }
  puts "visits=#{ObjectSpace.each_object(Visit).count}"
end
