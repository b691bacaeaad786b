"""`histograde encoders` lists the encoders that have a name."""

from dataclasses import dataclass

from histograde.encoders.hub import is_downloaded
from histograde.encoders.presets import DEFAULT_ENCODER, PRESETS
from histograde.encoders.runtime import choose_hardware
from histograde.encoders.speed import network_gflops
from histograde.encoders.tile_size import describe_sizes
from histograde.options.declare import public
from histograde.workflows.options import ListEncodersOptions


@dataclass(frozen=True)
class ListedEncoder:
    name: str
    hub_id: str
    width: int
    trained_um: tuple[float, float] | None  # the range of tile sides, for a pathology model
    terms: str
    gated: bool
    downloaded: bool
    tiles_per_second: float  # an estimate for the encoder alone


@dataclass(frozen=True)
class EncoderList:
    """An EncoderList holds a row for each named encoder, and prints as a table."""

    encoders: list[ListedEncoder]
    device: str
    precision: str

    def __str__(self) -> str:
        rows = [("Encoder", "Width", "Tile um", "Downloaded", "Tiles/s", "Terms")]
        for each in self.encoders:
            sizes = describe_sizes(*each.trained_um) if each.trained_um else "any"
            rate, terms = f"{float(f'{each.tiles_per_second:.2g}'):g}", each.terms + ("; gated" if each.gated else "")
            rows.append((each.name, str(each.width), sizes, "yes" if each.downloaded else "no", rate, terms))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows) + (
            f"\n\nThe default is {DEFAULT_ENCODER}. Read a model's terms on its page on the hub before you use it.\n"
            f"Speeds are estimates for {self.device} in {self.precision}. `inspect --encoder NAME` times one."
        )


@public(ListEncodersOptions)
def list_encoders(options: ListEncodersOptions) -> EncoderList:
    """List the named encoders, with whether each is on this machine and about how fast it would run here.

    Nothing is downloaded, and no connection is made.
    """
    hardware = choose_hardware(options.device)
    gflops = network_gflops(hardware)
    encoders = [
        ListedEncoder(
            name,
            preset.hub_id,
            preset.width,
            preset.trained_um,
            preset.terms,
            preset.gated,
            is_downloaded(preset.hub_id),
            gflops / preset.gflops,
        )
        for name, preset in PRESETS.items()
    ]
    return EncoderList(encoders, hardware.device, hardware.precision)
