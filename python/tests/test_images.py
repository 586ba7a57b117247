import io
import subprocess
import sys

import pytest
from PIL import ExifTags, Image

from rollcage import UnreadableImage, decode_image

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


def file_of(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def pair(mode, left, right):
    image = Image.new(mode, (2, 1), left)
    image.putpixel((1, 0), right)
    return image


def pixels(image):
    assert image.mode == "RGB"
    return [[image.getpixel((x, y)) for x in range(image.width)] for y in range(image.height)]


@pytest.mark.parametrize(
    ("data", "on_vllm", "on_sglang"),
    [
        (file_of(pair("RGBA", (*RED, 0), (*BLUE, 128))), [WHITE, (127, 127, 255)], [RED, BLUE]),
        (file_of(pair("LA", (10, 0), (20, 255))), [WHITE, (20,) * 3], [(10,) * 3, (20,) * 3]),
        (file_of(pair("RGB", RED, BLUE), transparency=RED), [WHITE, BLUE], [RED, BLUE]),
        (file_of(pair("P", RED, BLUE), "GIF", transparency=0), [WHITE, BLUE], [RED, BLUE]),
        (file_of(pair("P", RED, BLUE)), [RED, BLUE], [RED, BLUE]),
        (file_of(pair("L", 10, 20)), [(10,) * 3, (20,) * 3], [(10,) * 3, (20,) * 3]),
    ],
    ids=["alpha", "grey with alpha", "a transparent colour", "a transparent index", "palette", "grey"],
)
def test_each_engine_has_its_own_way_with_transparency(data, on_vllm, on_sglang):
    assert pixels(decode_image(data)) == [on_vllm]
    assert pixels(decode_image(data, "sglang")) == [on_sglang]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_an_image_is_turned_upright_once_unless_its_exif_data_is_broken(engine):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright = decode_image(file_of(pair("RGB", RED, BLUE), exif=exif), engine)
    assert pixels(upright) == [[RED], [BLUE]]
    assert ExifTags.Base.Orientation not in upright.getexif()
    assert pixels(decode_image(file_of(pair("RGB", RED, BLUE), exif=b"Exif\0\0junk"), engine)) == [[RED, BLUE]]


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP"])
def test_an_animation_gives_its_first_frame(kind):
    data = file_of(pair("RGB", RED, BLUE), kind, save_all=True, append_images=[pair("RGB", BLUE, RED)], lossless=True)
    assert pixels(decode_image(data)) == pixels(decode_image(data, "sglang")) == [[RED, BLUE]]


@pytest.mark.parametrize(
    "data",
    [b"", b"text", file_of(Image.effect_noise((64, 64), 50))[:200], file_of(pair("RGB", RED, BLUE), "TIFF")],
    ids=["empty", "text", "cut short", "another format"],
)
def test_a_bad_file_is_unreadable(data):
    with pytest.raises(UnreadableImage, match="cannot be decoded"):
        decode_image(data)


def test_a_damaged_png_is_read_as_far_as_vllm_reads_it():
    data = file_of(Image.new("RGB", (64, 64), RED))
    start = data.index(b"IDAT") + 4
    damaged = data[:start] + b"\7" * 8 + data[start + 8 :]
    assert decode_image(damaged).size == (64, 64)
    with pytest.raises(UnreadableImage):
        decode_image(damaged, "sglang")


def test_the_package_does_not_load_pillow_until_it_decodes():
    subprocess.run([sys.executable, "-c", "import rollcage, sys; assert 'PIL' not in sys.modules"], check=True)
