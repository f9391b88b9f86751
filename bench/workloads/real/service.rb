# The loop of the services in Ruby: ordinary requests, and a case's own handler.

TICKS_PER_SECOND = 20
ORDINARY_PER_TICK = 3
RECENT_PAGES = Array.new(64)

def render_page
  rows = Array.new(rand(40)) { |row| { id: row, name: "item #{row}" } }
  RECENT_PAGES.shift
  RECENT_PAGES.push(rows.map { |row| "<li id=#{row[:id]}>#{row[:name]}</li>" }.join)
end

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

def serve(per_second)
  puts 'ready'
  $stdout.flush
  began = now
  handled = 0
  1.step do |tick|
    ORDINARY_PER_TICK.times { render_page }
    yield handled += 1 while handled < tick * per_second / TICKS_PER_SECOND
    sleep [0, began + tick.fdiv(TICKS_PER_SECOND) - now].max
  end
end
