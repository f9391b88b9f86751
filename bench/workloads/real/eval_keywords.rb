# Evaluates template expressions that call helpers with keywords.

require_relative 'service'

# Each method's leaked caches are searched in turn, so a few helpers would soon cost much time.
HELPERS = 500

class View
  HELPERS.times do |index|
    define_method("field_#{index}") { |value:| "<td>#{value}</td>" }
  end

  def render(number)
    expression = "field_#{number % HELPERS}(value: #{number})"
    eval(expression) # leaks here
  end
end

view = View.new
serve(600) { |number| view.render(number) }
