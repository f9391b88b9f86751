# Splits wide records with a pattern that has a time limit. Overlong records exceed it.

require_relative 'service'

COLUMNS = 200
RECORD = Regexp.new("\\A#{'(\\w*),?' * COLUMNS};", timeout: 0.00002)
OVERLONG = "#{'x' * 20_000} ;".freeze
ORDINARY = "#{'x,' * COLUMNS};".freeze

def split_record(number)
  RECORD.match(number % 4 == 0 ? ORDINARY : OVERLONG) # leaks here
rescue Regexp::TimeoutError
  nil
end

serve(60) { |number| split_record(number) }
