"""Renders map tiles, and hands their pixels over in Arrow's format."""

from PIL import Image

from service import serve


def export_tile(number: int) -> tuple[object, object]:
    colour = (number % 256, 128, 64, 255)
    return Image.new("RGBA", (64, 64), colour).__arrow_c_array__()  # leaks here


serve(20, export_tile)
