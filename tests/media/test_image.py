import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
import skimage.data
import tifffile
from helpers import make_portrait
from PIL import Image, ImageCms

from agecli.errors import ImageError
from agecli.media.image import DecodedImage, iter_frames

CLEAN = make_portrait()
GRAY = CLEAN.convert("L")
T = Image.Transpose
UNDO = {2: T.FLIP_LEFT_RIGHT, 3: T.ROTATE_180, 4: T.FLIP_TOP_BOTTOM, 5: T.TRANSPOSE}
UNDO |= {6: T.ROTATE_90, 7: T.TRANSVERSE, 8: T.ROTATE_270}


def encode_image(image, file_format, **options):
    content = io.BytesIO()
    if file_format == "HEIF":
        pillow_heif.from_pillow(image).save(content, **options)
    else:
        image.save(content, file_format, **options)
    return content.getvalue()


def compute_difference(content, image):
    decoded = DecodedImage(content)
    assert decoded.size == image.size
    return np.abs(decoded.get_pixels()[0].astype(int) - np.array(image.convert("RGB"))).mean()


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "TIFF", "WEBP", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations(file_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = CLEAN.transpose(UNDO[orientation]) if orientation > 1 else CLEAN
    assert (
        compute_difference(
            encode_image(stored, file_format, exif=exif.tobytes(), quality=95)
            if file_format != "TIFF"
            else encode_image(stored, file_format, exif=exif),
            CLEAN,
        )
        < 3
    )


SIXTEEN = Image.fromarray(np.array(GRAY).astype(np.uint16) * 257)
LOSSLESS = [(CLEAN, file_format, CLEAN) for file_format in ("PNG", "TIFF", "BMP", "PPM")]
LOSSLESS += [
    (image, file_format, GRAY)
    for image in (GRAY, SIXTEEN)
    for file_format in ("PNG", "TIFF", "PPM")
]
LOSSLESS += [(CLEAN.convert("RGBA"), "PNG", CLEAN), (CLEAN.convert("CMYK"), "TIFF", CLEAN)]
LOSSLESS += [(GRAY.convert("LA"), "PNG", GRAY), (GRAY.convert("P"), "PNG", GRAY)]


@pytest.mark.parametrize(("image", "file_format", "expected_image"), LOSSLESS)
def test_lossless_variants_give_the_same_pixels(image, file_format, expected_image):
    assert compute_difference(encode_image(image, file_format), expected_image) == 0


def test_cmyk_jpeg_and_transparency():
    assert compute_difference(encode_image(CLEAN.convert("CMYK"), "JPEG", quality=95), CLEAN) < 3
    assert (
        DecodedImage(encode_image(Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "PNG"))
        .get_pixels()[0]
        .min()
        == 255
    )


@pytest.mark.parametrize("side", [17_000, 60_000])
def test_an_image_over_the_limit_is_rejected_from_its_header(side):
    content = bytearray(encode_image(GRAY, "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(ImageError, match="250 megapixels"):
        DecodedImage(bytes(content))


RGB = np.array(CLEAN)


def encode_tiff(array, **options):
    content = io.BytesIO()
    tifffile.imwrite(content, array, **options)
    return content.getvalue()


def scale_to_bits(image, bit_count):
    return np.rint(np.array(image) / 255 * (2**bit_count - 1)).astype(np.uint16)


def insert_jpeg_segment(content, marker, payload):
    return content[:2] + struct.pack(">BBH", 255, marker, len(payload) + 2) + payload + content[2:]


def insert_png_chunk(content, name, payload, offset=33, crc_error=0):
    crc = struct.pack(">I", zlib.crc32(name + payload) ^ crc_error)
    return (
        content[:offset] + struct.pack(">I", len(payload)) + name + payload + crc + content[offset:]
    )


def test_invalid_metadata_does_not_cost_the_pixels():
    jpeg, png = encode_image(CLEAN, "JPEG"), encode_image(CLEAN, "PNG")
    for content in (
        insert_jpeg_segment(jpeg, 0xE1, b"Exif\0\0garbage"),
        insert_jpeg_segment(jpeg, 0xE2, b"ICC_PROFILE\0\1\1garbage"),
        insert_jpeg_segment(jpeg, 0xE2, b"ICC_PROFILE\0"),
        jpeg[:20] + b"stray" + jpeg[20:],
        jpeg[:-2],
        jpeg[:-2] + b"twenty stray bytes.." + jpeg[-2:],
    ):
        assert compute_difference(content, Image.open(io.BytesIO(jpeg))) == 0
    for content in (
        insert_png_chunk(png, b"eXIf", b"garbage"),
        insert_png_chunk(png, b"iCCP", b"name\0\7garbage"),
        insert_png_chunk(png, b"pHYs", b"\0", offset=-12),
        insert_png_chunk(png, b"tEXt", b"key\0value", crc_error=1),
        encode_image(CLEAN, "WEBP", lossless=True, exif=b"garbage"),
        encode_image(CLEAN, "TIFF", icc_profile=b"garbage"),
    ):
        assert compute_difference(content, CLEAN) == 0


def test_orientation_applies_beside_a_mistyped_tag():
    tags = struct.pack("<HHHIIHHI4sI", 2, 274, 3, 1, 6, 282, 2, 3, b"72", 0)
    jpeg = encode_image(CLEAN.transpose(UNDO[6]), "JPEG", quality=95)
    content = insert_jpeg_segment(jpeg, 0xE1, b"Exif\0\0II*\0\x08\0\0\0" + tags)
    assert compute_difference(content, CLEAN) < 3


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP"])
def test_missing_pixels_are_an_error(file_format):
    content = encode_image(CLEAN, file_format)
    with pytest.raises(ImageError, match="truncated or damaged"):
        DecodedImage(content[: len(content) * 3 // 4])


@pytest.mark.parametrize("bit_count", [10, 12, 14, 16])
def test_bit_depths(bit_count):
    rgb, gray = scale_to_bits(CLEAN, bit_count), scale_to_bits(GRAY, bit_count)
    planes = {"photometric": "rgb", "planarconfig": "separate"}
    for content, expected in (
        (encode_tiff(rgb, photometric="rgb"), CLEAN),
        (encode_tiff(rgb.transpose(2, 0, 1), **planes), CLEAN),
        (encode_tiff(np.rot90(rgb), extratags=[(274, "H", 1, 6)]), CLEAN),
        (cv2.imencode(".tif", rgb[:, :, ::-1])[1].tobytes(), CLEAN),  # LZW
        (cv2.imencode(".png", rgb[:, :, ::-1])[1].tobytes(), CLEAN),
        (encode_tiff(2**bit_count - 1 - gray, photometric="miniswhite"), GRAY),
    ):
        assert compute_difference(content, expected) == 0


@pytest.mark.parametrize("bit_count", [10, 12, 14])
def test_packed_samples(bit_count):
    dark = GRAY.point(lambda value: value // 8)
    bits = scale_to_bits(dark, bit_count)[..., None] >> np.arange(bit_count)[::-1] & 1
    packed = np.packbits(bits.reshape(dark.height, -1), axis=1)
    stream = io.BytesIO(encode_tiff(packed, metadata=None))
    with tifffile.TiffFile(stream) as file:
        file.pages[0].tags["ImageWidth"].overwrite(dark.width)
        file.pages[0].tags["BitsPerSample"].overwrite(bit_count)
    assert compute_difference(stream.getvalue(), dark) == 0


def test_a_color_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    bgr = Image.fromarray(RGB[:, :, ::-1])
    for file_format in ("PNG", "TIFF", "JPEG", "WEBP"):
        content = (
            encode_image(bgr, file_format, icc_profile=swapped, quality=95)
            if file_format != "TIFF"
            else encode_image(bgr, file_format, icc_profile=swapped)
        )
        assert compute_difference(content, CLEAN) < 3 < compute_difference(content, bgr)
    assert compute_difference(encode_image(CLEAN, "PNG", icc_profile=srgb), CLEAN) == 0


def test_pages_exclude_thumbnails_and_raw_files_are_rejected():
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream) as writer:
        for array, subfile_type in ((RGB[::8, ::8], 1), (RGB, 0), (np.array(GRAY), 2)):
            writer.write(array, subfiletype=subfile_type, metadata=None)
    pages = [image for _, image in iter_frames(stream.getvalue())]
    assert [(page.frame_count, page.is_animated) for page in pages] == [(2, False)] * 2
    assert np.array_equal(pages[0].get_pixels()[0], RGB)
    second = DecodedImage(stream.getvalue(), frame_index=1).get_pixels()[0]
    assert np.array_equal(second[:, :, 0], GRAY)
    for options in ({"subfiletype": 1}, {"extratags": [(50706, "B", 4, (1, 4, 0, 0))]}):
        with pytest.raises(ImageError, match="camera raw"):
            DecodedImage(encode_tiff(RGB, **options))


@pytest.mark.parametrize("file_format", ["GIF", "PNG", "WEBP"])
def test_animations(file_format):
    first, *others = (Image.new("RGB", (8, 8), (level,) * 3) for level in (0, 100, 200))
    options = {"append_images": others, "duration": [200, 300, 100], "lossless": True}
    frames = list(iter_frames(encode_image(first, file_format, save_all=True, **options)))
    actual = [(start, image.get_pixels()[0].max(), image.is_animated) for start, image in frames]
    assert actual == [(0, 0, True), (0.2, 100, True), (0.5, 200, True)]


@pytest.mark.parametrize("white", [1, 255, 65535])
def test_float_overshoot_keeps_the_scale(white):
    array = RGB / 255 * white
    array[0, 0] = [1.1 * white, -0.05 * white, np.nan]
    pixels = DecodedImage(array).get_pixels()[0]
    assert np.array_equal(pixels[1:], RGB[1:]) and pixels[0, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize(
    "source", [np.zeros((0, 0, 3)), Image.new("RGB", (0, 0)), np.zeros((3, 9, 9)), RGB / 127.5 - 1]
)
def test_invalid_arrays_are_rejected(source):
    with pytest.raises(ImageError, match="no pixels|shape|scale"):
        DecodedImage(source)


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("size", [(2600, 1400), (2603, 1401)])
def test_a_large_jpeg_is_reduced_like_its_pixels(size, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    astronaut = Image.fromarray(skimage.data.astronaut()).resize(size)
    content = encode_image(astronaut, "JPEG", quality=92, exif=exif)
    jpeg, array = DecodedImage(content), DecodedImage(DecodedImage(content).get_pixels()[0])
    for scale, expected_scale in ((0.1, 0.25), (0.3, 0.5), (0.6, 1)):
        (actual, actual_scale), (expected, _) = jpeg.get_pixels(scale), array.get_pixels(scale)
        assert actual_scale == expected_scale and cv2.absdiff(actual, expected).mean() < 1


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "BMP"])
def test_only_our_pixel_limit_applies(monkeypatch, file_format):
    content = encode_image(CLEAN, file_format, **({"quality": 95} if file_format == "JPEG" else {}))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert compute_difference(content, CLEAN) < 3
    with pytest.raises(ImageError, match="0.01 megapixels"):
        DecodedImage(content, max_pixels=10_000)


def test_corrupt_compressed_tiff_pixels_are_an_error():
    content = bytearray(encode_image(CLEAN, "TIFF", compression="tiff_lzw"))
    content[100:200] = b"\xff" * 100
    with pytest.raises(ImageError, match="damaged"):
        DecodedImage(bytes(content))


def test_a_gray_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    header = struct.pack(">I", 156) + srgb[4:16] + b"GRAY" + srgb[20:128]
    linear = header + struct.pack(">I4sII4sII", 1, b"kTRC", 144, 12, b"curv", 0, 0)
    content = encode_image(Image.new("L", (4, 4), 55), "PNG", icc_profile=linear)
    assert compute_difference(content, Image.new("L", (4, 4), 128)) == 0


@pytest.mark.parametrize("suffix", [".ppm", ".jp2"])
@pytest.mark.parametrize("bit_count", [10, 12, 14, 16])
def test_significant_bits_in_other_16_bit_formats(suffix, bit_count):
    options = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == ".jp2" else []  # lossless
    content = cv2.imencode(suffix, scale_to_bits(CLEAN, bit_count)[:, :, ::-1], options)[1]
    assert compute_difference(content.tobytes(), CLEAN) < 1


def test_tiff_with_half_precision_or_an_unspecified_channel():
    half_precision = encode_tiff((RGB / 255).astype(np.float16), photometric="rgb")
    padded = np.pad(scale_to_bits(CLEAN, 16), ((0, 0), (0, 0), (0, 1)))
    for content in (half_precision, encode_tiff(padded, photometric="rgb", extrasamples=[0])):
        assert compute_difference(content, CLEAN) == 0


@pytest.mark.parametrize("ending", [b"\xff\xd9", bytes(50_000)], ids=["end marker", "zeros"])
def test_a_truncated_jpeg_is_rejected_whatever_follows(ending):
    content = encode_image(CLEAN, "JPEG", quality=95)
    assert compute_difference(content + ending, CLEAN) < 3
    with pytest.raises(ImageError, match="truncated or damaged"):
        DecodedImage(content[: len(content) // 2] + ending)
