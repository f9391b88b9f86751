# As faults.c. Ruby's sockets never block: it waits for them in a call of its own.
require "socket"

def handle(refusing, slow)
  File.open("/etc/passwd").close
  begin
    File.open("/nonexistent/shop.conf") # missing
  rescue Errno::ENOENT
    nil
  end
  begin
    TCPSocket.new("127.0.0.1", refusing) # refused
  rescue Errno::ECONNREFUSED
    nil
  end
  connection = TCPSocket.new("127.0.0.1", slow)
  connection.read(1) # slow
  connection.close
end

$stdout.sync = true
puts "ready"
while $stdin.gets
  handle(*ARGV)
  puts "done"
end
