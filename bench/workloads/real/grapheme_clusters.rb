# Shortens names that arrive in UTF-16, without splitting a character.

require_relative 'service'

def shorten(number)
  name = "Zoë Müller #{number}".encode(Encoding::UTF_16LE)
  name.grapheme_clusters.first(8).join # leaks here
end

serve(20) { |number| shorten(number) }
