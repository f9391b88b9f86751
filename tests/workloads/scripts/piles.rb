# Keeps small objects in the way that its argument names, about 100 KB of them a second.
# Other lines make a hundred times as many of the same class, and turn over a full cache of them.
# It is also a Rack application.

SESSIONS = {}
RECENT = {}
LAST_PAGES = []
CACHED = 2000
KEPT_EACH = 70
$numbers = 1000
$chain = nil

class Session
  def initialize(number, before = nil)
    @number = number
    @before = before
  end
end

def churn
  KEPT_EACH.times { Array.new(100) { |number| Session.new(number) } } # churns
end

def cache(count = KEPT_EACH)
  count.times do
    RECENT[$numbers += 1] = Session.new($numbers) # caches
    RECENT.shift if RECENT.size > CACHED
  end
end

def sessions
  KEPT_EACH.times { SESSIONS[$numbers += 1] = Session.new($numbers) } # keeps sessions
end

def apart
  KEPT_EACH.times do
    session = Session.new($numbers += 1) # makes apart
    SESSIONS[$numbers] = session # keeps apart
  end
end

def linked
  (2 * KEPT_EACH).times { $chain = Session.new($numbers += 1, $chain) } # keeps linked
end

# Each page lives long enough to grow old, and then waits for a major collection.
def trimmed
  LAST_PAGES << "p" * 5000
  LAST_PAGES.shift while LAST_PAGES.size > 100
end

def healthy; end

APPLICATION = proc do |environment|
  step = { "login" => :sessions, "page" => :churn, "cached" => :cache }[environment["PATH_INFO"].split("/")[1]]
  send(step || :healthy)
  [200, { "content-length" => "2" }, ["ok"]]
end

cache(CACHED)
if $PROGRAM_NAME == __FILE__
  $stdout.sync = true
  puts "ready"
  loop do
    churn
    cache
    ENV.fetch("SPEED", "1").to_i.times { send(ARGV.first) }
    sleep 0.05
  end
end
