"""Make an image acceptable to every provider."""

import base64
import io
import warnings
from typing import TYPE_CHECKING, cast

from hames.config import UsageError
from hames.models.types import Image
from hames.wire.text import size

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

# Anthropic's limits are the tightest: 5 MB of base64, and 2,000 pixels a side once a request
# holds more than 20 images.
LONGEST_SIDE = 2000
LARGEST = 3_700_000
MOST_PIXELS = 150_000_000
_TAKEN = ("PNG", "JPEG", "WEBP", "GIF")
# Not every format that Pillow knows: some, such as EPS, are read by running another program.
_READ = (*_TAKEN, "BMP", "TIFF", "ICO", "PPM", "AVIF")


def prepare_image(data: bytes) -> tuple[Image, str]:
    """Convert and shrink an image if needed. Return it, with a notice of any change."""
    from PIL import Image as Pillow
    from PIL import ImageOps, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"):
            picture = Pillow.open(io.BytesIO(data), formats=_READ)
            kind = picture.format or ""
            (width, height) = picture.size
            if width * height > MOST_PIXELS:
                raise Pillow.DecompressionBombError
            picture.load()
            plain = kind in _TAKEN and picture.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
            still = not getattr(picture, "is_animated", False)
            upright = picture.getexif().get(0x0112, 1) == 1
            small = max(width, height) <= LONGEST_SIDE and len(data) <= LARGEST
            if plain and still and upright and small:
                return _image(kind, data), ""
            new_kind, new, (new_width, new_height) = _fit(ImageOps.exif_transpose(picture), kind)
    except Pillow.DecompressionBombError:
        raise UsageError("The image is over the limit of 150 megapixels. Scale it down.") from None
    except UnidentifiedImageError:
        raise UsageError(
            f"This is not an image that hames reads ({', '.join(_READ)}). Convert it to PNG."
        ) from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UsageError(f"The image is damaged ({error}). Save it again.") from None
    return _image(new_kind, new), (
        f"The image ({kind}, {width}x{height}, {size(len(data))}) was "
        f"{'converted' if small else 'shrunk'} to {new_kind}, {new_width}x{new_height}, "
        f"{size(len(new))}{'' if still else ', first frame only'}."
    )


def _fit(picture: "Picture", source: str) -> tuple[str, bytes, tuple[int, int]]:
    from PIL import Image as Pillow

    if picture.mode.startswith(("I", "F")):  # converting would clip deep greys to white
        deep = picture.convert("F")
        brightest = max(cast(float, deep.getextrema()[1]), 1e-9)
        picture = deep.point(lambda value: value * (255 / brightest)).convert("L")
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    kind = "JPEG" if source in ("JPEG", "MPO") else "PNG"
    side = LONGEST_SIDE
    while True:
        picture.thumbnail((side, side))
        if kind == "JPEG" and picture.mode == "RGBA":
            white = Pillow.new("RGBA", picture.size, "white")
            picture = Pillow.alpha_composite(white, picture).convert("RGB")
        picture.save(buffer := io.BytesIO(), kind, quality=85)
        if buffer.tell() <= LARGEST:
            return kind, buffer.getvalue(), picture.size
        kind, side = "JPEG", side * 3 // 4 if kind == "JPEG" else side


def _image(kind: str, data: bytes) -> Image:
    return Image(f"image/{kind.lower()}", base64.b64encode(data).decode())
