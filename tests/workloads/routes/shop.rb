# A Rack application with a route that leaks, one that churns, and one that leaves a file open.

KEPT = []
FILES = []
Item = Struct.new(:price)

APPLICATION = proc do |environment|
  case environment["PATH_INFO"].split("/")[1]
  when "leak" then KEPT << "l" * 40_000 # leaks
  # A stale word on a thread's stack would keep the whole array through a collection.
  when "churn" then Array.new(10) { "c" * 100_000 }.clear
  when "open" then FILES << File.open("/etc/passwd")
  when "collect" then GC.start
  when "objects" then 300.times { |price| Item.new(price) }
  end
  [200, { "content-length" => "2" }, ["ok"]]
end
