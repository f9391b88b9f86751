# A healthy Rack application, with a bounded cache, expiring sessions and a pool of buffers.

require 'json'
require 'zlib'

class Shop
  CACHED_PRODUCTS = 1000
  SESSION_SECONDS = 120

  def initialize
    @products = {}
    @sessions = {}
    @lock = Mutex.new
    @buffers = []
  end

  def call(env)
    _, route, number = env['PATH_INFO'].split('/')
    body = case route
           when 'session' then session(number.to_i)
           when 'report' then report(number.to_i)
           else product(number.to_i)
           end
    [200, { 'content-length' => body.bytesize.to_s }, [body]]
  end

  private

  def product(number)
    @lock.synchronize do
      page = @products.delete(number) || render(number)
      @products.shift if @products.size >= CACHED_PRODUCTS
      @products[number] = page
    end
  end

  def render(number)
    reviews = Array.new(number % 150) { |row| { stars: row % 5, text: "review #{row} of #{number}" } }
    JSON.generate(id: number, reviews: reviews)
  end

  def session(number)
    now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
    @lock.synchronize do
      @sessions.shift while @sessions.any? && @sessions.first.last[:expires] < now
      basket = @sessions.delete(number)&.fetch(:basket) || []
      basket = [*basket.last(9), "item #{number} " * 100]
      @sessions[number] = { expires: now + SESSION_SECONDS, basket: basket }
      basket.size.to_s
    end
  end

  def report(number)
    buffer = @lock.synchronize { @buffers.pop } || String.new
    buffer[0..] = Array.new(number % 3000) { |row| "#{row},#{row * number}" }.join("\n")
    packed = Zlib.deflate(buffer, 1)
    @lock.synchronize { @buffers.push(buffer) }
    packed
  end
end

APPLICATION = Shop.new
