# Encodes series of readings. Some end in NaN, which JSON refuses.

require 'json'
require_relative 'service'

LABELS = Array.new(200) { |sensor| "sensor #{sensor} of the north hall" }.freeze

def encode_series(number)
  series = [*LABELS, number.even? ? Float::NAN : 0.5]
  series.to_json # leaks here
rescue JSON::GeneratorError
  '[]'
end

serve(60) { |number| encode_series(number) }
