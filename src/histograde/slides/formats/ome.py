"""Read what an OME-TIFF's XML says of its pixels."""

import re
from dataclasses import dataclass

from defusedxml import DefusedXmlException, ElementTree

from histograde.execution.errors import SlideError

MICROMETRES_IN = {"nm": 1e-3, "um": 1.0, "µm": 1.0, "μm": 1.0, "micron": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_DYES = re.compile(r"dapi|hoechst|fitc|tritc|alexa|opal|texas|\bcy\s?\d|\baf\s?\d{3}|[gyrc]fp", re.IGNORECASE)
_PLAIN_CHANNEL = re.compile(r"((channel|ch|c)[\s:_-]*\d*([:_]\d+)?)?", re.IGNORECASE)


@dataclass(frozen=True)
class OmeImage:
    pixel_size_um: tuple[float, float] | None
    is_fluorescence: bool
    channels_may_be_rgb: bool  # converters often store red, green and blue as three channels


def read_ome(xml: str) -> dict[tuple[int, int], OmeImage]:
    """Return the images that the XML describes, by width and height."""
    try:
        root = ElementTree.fromstring(xml)
        images = {}
        for pixels in root.iterfind("{*}Image/{*}Pixels"):
            channels = [channel.attrib for channel in pixels.iterfind("{*}Channel")]
            names = [channel.get("Name", "").strip().lower() for channel in channels]
            across, down = (_length_um(pixels.attrib, f"PhysicalSize{axis}") for axis in "XY")
            images[int(pixels.get("SizeX")), int(pixels.get("SizeY"))] = OmeImage(
                (across, down or across) if across else None,
                any(map(_is_fluorescent, channels)),
                names in (["red", "green", "blue"], ["r", "g", "b"]) or all(map(_PLAIN_CHANNEL.fullmatch, names)),
            )
        return images
    except DefusedXmlException as error:
        raise SlideError("Its OME-XML declares entities, which are not read. Export the slide again.") from error
    except (ElementTree.ParseError, TypeError, ValueError) as error:
        raise SlideError("Its OME-XML is damaged. Copy or export the slide again.") from error


def _length_um(attributes: dict[str, str], name: str) -> float:
    return float(attributes.get(name, 0)) * MICROMETRES_IN.get(attributes.get(f"{name}Unit", "um"), 0.0)


def _is_fluorescent(channel: dict[str, str]) -> bool:
    method = channel.get("IlluminationType", "") + channel.get("ContrastMethod", "")
    if "Transmitted" in method or "Brightfield" in method:
        return False
    return "fluorescence" in method.lower() or bool(_DYES.search(f"{channel.get('Name')} {channel.get('Fluor')}"))
