"""Read what an OME-TIFF's XML says of its pixels."""

import re
from dataclasses import dataclass

from defusedxml import DefusedXmlException, ElementTree

from histograde.execution.errors import SlideError
from histograde.slides.formats.tiff_tags import named_order, order_of, physical_size_um

_PRIMARIES = {0xFF0000: 0, 0x00FF00: 1, 0x0000FF: 2}
_DYES = re.compile(r"dapi|hoechst|fitc|tritc|alexa|opal|texas|\bcy\s?\d|\baf\s?\d{3}|[gyrc]fp", re.IGNORECASE)
_PLAIN_CHANNEL = re.compile(r"((channel|ch|c)[\s:_-]*\d*([:_]\d+)?)?", re.IGNORECASE)


@dataclass(frozen=True)
class OmeImage:
    pixel_size_um: tuple[float, float] | None
    is_fluorescence: bool
    rgb_order: tuple[int, ...] | None  # converters often store red, green and blue as three channels, in any order
    significant_bits: int  # 0 where it is not stated


def read_ome(xml: str) -> dict[tuple[int, int], OmeImage]:
    """Return the images that the XML describes, by width and height."""
    try:
        root = ElementTree.fromstring(xml)
        images = {}
        for pixels in root.iterfind("{*}Image/{*}Pixels"):
            channels = [channel.attrib for channel in pixels.iterfind("{*}Channel")]
            images[int(pixels.get("SizeX")), int(pixels.get("SizeY"))] = OmeImage(
                physical_size_um(pixels.attrib),
                any(map(_is_fluorescent, channels)),
                _rgb_order(channels),
                int(pixels.get("SignificantBits", 0)),
            )
        return images
    except DefusedXmlException as error:
        raise SlideError("Its OME-XML declares entities, which are not read. Export the slide again.") from error
    except (ElementTree.ParseError, TypeError, ValueError) as error:
        raise SlideError("Its OME-XML is damaged. Copy or export the slide again.") from error


def _rgb_order(channels: list[dict[str, str]]) -> tuple[int, ...] | None:
    """Return the channels of red, green and blue by their names or, where those say nothing, their display colours."""
    names = [channel.get("Name", "").strip() for channel in channels]
    if not all(map(_PLAIN_CHANNEL.fullmatch, names)):
        return named_order(names)
    return order_of([_PRIMARIES.get(int(each.get("Color", -1)) >> 8 & 0xFFFFFF, -1) for each in channels]) or (0, 1, 2)


def _is_fluorescent(channel: dict[str, str]) -> bool:
    method = channel.get("IlluminationType", "") + channel.get("ContrastMethod", "")
    if "Transmitted" in method or "Brightfield" in method:
        return False
    return "fluorescence" in method.lower() or bool(_DYES.search(f"{channel.get('Name')} {channel.get('Fluor')}"))
