"""The steps of `gpu.py`. Every rate is in tiles of 187.5 um a second, so that any two can be compared."""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile
import torch
from embed_timing import TILE_UM, histograde

from histograde.encoders.networks import load_network
from histograde.encoders.resolve import resolve_encoder, save_encoder
from histograde.encoders.runtime import Runtime, choose_hardware, start_runtime
from histograde.encoders.torch_runtime import DTYPES, TorchRuntime
from histograde.encoders.trainable import random_encoder
from histograde.execution.parallel import usable_cores
from histograde.features.readers import Readers, blocks_of
from histograde.slides.base import resized
from histograde.slides.discovery import source_at
from histograde.slides.formats.jpeg_colour import whole_jpeg
from histograde.slides.tiling import Tiling
from histograde.synthetic.patterns import MPP, draw_textures, draw_tissue
from histograde.synthetic.pyramid import DESCRIPTION, write_levels

SCAN_MPP, STORED_PX, PATCH_PX = 0.25, 256, 4096
MIN_COSINE = 0.99
CUDA_TESTS = "encoders/test_gpu", "training/test_on_cuda", "workflows/test_pretrain", "workflows/test_train_filter"


class Steps:
    def __init__(self, device: str, architecture: str, seconds: float, scratch: Path) -> None:
        self.hardware, self.architecture, self.seconds = choose_hardware(device), architecture, seconds
        self.device, self.on_gpu = torch.device(self.hardware.device), self.hardware.device.startswith("cuda")
        self.scratch, self.slide, self.encoder = scratch, scratch / "synthetic.tiff", scratch / "encoder"
        self.batch_tiles = 256 if self.on_gpu else 16

    def prepare(self) -> None:
        """Write the encoder, a 40x slide that repeats one synthetic patch, and a batch of its tiles."""
        name = torch.cuda.get_device_name(self.device) if self.on_gpu else "no GPU"
        print(f"{self.hardware}, {name}, {usable_cores()} cores, PyTorch {torch.__version__}, {self.architecture}")
        save_encoder(encoder := random_encoder(self.architecture, seed=0), self.encoder)
        rng, drawn_px = np.random.default_rng(0), round(PATCH_PX * SCAN_MPP / MPP)
        patch = draw_tissue(np.full((drawn_px, drawn_px), 3), draw_textures(rng), rng)
        levels, repeats = [], 6 if self.on_gpu else 2
        for step in (1, 4, 16):
            # A scanner's noise makes a JPEG larger, and slower to decode.
            pixels = resized(patch, side := PATCH_PX // step) + rng.integers(-6, 7, (side, side, 1), dtype=np.int16)
            count = side // STORED_PX
            stored = pixels.clip(0, 255).astype(np.uint8).reshape(count, STORED_PX, count, STORED_PX, 3).swapaxes(1, 2)
            tiles = [stored[row % count, column % count] for row, column in np.ndindex((repeats * count,) * 2)]
            levels.append(((repeats * side, repeats * side, 3), iter(tiles)))
        write_levels(self.slide, levels, SCAN_MPP, DESCRIPTION, STORED_PX, quality=80)
        with (source := source_at(self.slide)).open() as slide:
            layout = source.lay_tiles(slide, Tiling(tile_um=TILE_UM))
            read = slide.read_tiles(layout.corners[: self.batch_tiles], layout.side_level0, encoder.pin.recipe.input_px)
            np.savez(self.scratch / "tiles.npz", pixels=np.stack(list(read)), count=len(layout.corners))
        print(f"The synthetic slide has {len(layout.corners):,} tiles, in {self.slide.stat().st_size / 1e6:.0f} MB.")

    def decoding(self) -> None:
        """Compare the reader processes with decoding whole stored tiles on the device, and shrinking them there."""
        from torchvision.io import decode_jpeg

        side_px = self._tiles().shape[1]
        with closing(Readers(self.on_gpu)) as readers, ThreadPoolExecutor(readers.reading_processes) as threads:
            layout, _ = readers.lay_tiles(handle := readers.open(source_at(self.slide)).handle, Tiling(tile_um=TILE_UM))
            blocks = blocks_of(layout.corners, side := layout.side_level0) * readers.reading_processes

            def read(block: np.ndarray) -> int:
                return len(readers.read(handle, layout.corners[block], side, side_px, ratios=True).tiles)

            rate = self._rate(lambda: sum(threads.map(read, blocks)))
        print(f"Reader processes ({readers.reading_processes}), from the file to tiles: {rate:,.0f}")

        with tifffile.TiffFile(self.slide) as tiff:
            page = tiff.pages.first
            segments = tiff.filehandle.read_segments(page.dataoffsets[:256], page.databytecounts[:256])
            jpegs = [whole_jpeg(content, page.jpegtables, is_ycbcr=True) for content, _ in segments]
        encoded = [torch.frombuffer(bytearray(jpeg), dtype=torch.uint8) for jpeg in jpegs]

        def decode() -> float:
            decoded = torch.stack(decode_jpeg(encoded, device=self.device))
            torch.nn.functional.interpolate(decoded.float(), scale_factor=side_px / side, mode="area")
            return len(jpegs) * (STORED_PX / side) ** 2

        first = decode_jpeg(encoded[0], device=self.device).permute(1, 2, 0).cpu().numpy()
        difference = np.abs(first.astype(int) - simplejpeg.decode_jpeg(jpegs[0])).mean()
        decoder = "nvJPEG" if self.on_gpu else "torchvision's CPU decoder"
        print(f"{decoder}, from memory, with no joining of stored tiles: {self._rate(decode):,.0f}")
        print(f"Its pixels differ from the readers' by {difference:.2f} of 255.")

    def copies(self) -> None:
        batch = torch.from_numpy(self._tiles())
        sources = {"pageable": batch} | ({"pinned": batch.pin_memory()} if self.on_gpu else {})
        for name, source in sources.items():
            rate = self._rate(lambda source=source: len(source.to(self.device, non_blocking=True, copy=True)))
            print(f"From {name} memory: {rate:,.0f} ({rate * batch[0].nbytes / 1e9:.1f} GB/s)")

    def precision(self) -> None:
        """For each precision, time the network on tiles that are on the device, and then the runtime that feeds it."""
        encoder, tiles, exact = resolve_encoder(self.encoder), self._tiles(), self._exact_vectors()
        network, cosines = self._network(), []
        for precision in ("fp32", "bf16", "fp16") if self.on_gpu else ("fp32", "bf16"):
            alone = self._network_rate(network, precision)
            runtime = TorchRuntime(encoder, self.hardware.device, precision)
            cosines.append(_least_cosine(np.stack(list(runtime.encode(tiles[: len(exact)]))), exact))
            fed = self._runtime_rate(runtime)
            print(
                f"{precision}: the network alone {alone:,.0f}; fed from the host {fed:,.0f} ({fed / alone:.0%}); "
                f"least cosine to the CPU's fp32 {cosines[-1]:.5f}"
            )
        if not np.min(cosines) >= MIN_COSINE:
            sys.exit(f"A cosine is under {MIN_COSINE}.")

    def compile(self) -> None:
        network, precision, exact = self._network(), self.hardware.precision, self._exact_vectors()
        eager, started = self._network_rate(network, precision), time.perf_counter()
        compiled = torch.compile(network)
        vectors = self._forward(compiled, torch.from_numpy(self._tiles()).to(self.device), precision).cpu().numpy()
        seconds, cosine = time.perf_counter() - started, _least_cosine(vectors[: len(exact)], exact)
        rate = self._network_rate(compiled, precision)
        pays = f"pays after {seconds / (1 / eager - 1 / rate):,.0f} tiles" if rate > eager else "never pays"
        print(f"{precision}: eager {eager:,.0f}; compiled {rate:,.0f}, with a least cosine of {cosine:.5f}")
        print(f"Compiling took {seconds:.0f} s, so it {pays}.")

    def embed(self) -> None:
        """Time `histograde embed` on as many links to the slide as would keep the encoder busy."""
        alone = self._runtime_rate(start_runtime(resolve_encoder(self.encoder), self.hardware))
        torch.cuda.empty_cache()
        (cohort := self.scratch / "slides").mkdir()
        wanted = 5 * self.seconds * min(alone, 400 * usable_cores())  # which is about what the readers can give
        for number in range(max(round(wanted / np.load(self.scratch / "tiles.npz")["count"]), 1)):
            # Hard links, since the cache knows a slide by where its symbolic links lead.
            (cohort / f"{number}.tiff").hardlink_to(self.slide)
        options = "--encoder", self.encoder, "--tile-um", TILE_UM, "--device", self.hardware.device
        run = histograde("embed", cohort, *options, scratch=self.scratch)
        spent = re.search(r"in ([\d.]+) s: ([\d.]+) s waiting for the model, ([\d.]+) s for", run.output)
        running = run.tiles / float(spent[1])
        print(f"The encoder alone, from memory: {alone:,.0f}")
        print(f"`embed`, once started: {running:,.0f}, which is {running / alone:.0%}; the aim on a GPU is 90%.")
        print(f"It waited {spent[2]} s for the model and {spent[3]} s for reading.")
        print(f"The whole process: {run.tiles:,} tiles in {run.seconds:.1f} s ({run.rate / alone:.0%})")

    def tests(self) -> None:
        """Run the tests that need CUDA, or on a CPU those of the same runtime."""
        files = [f"tests/{name}.py" for name in CUDA_TESTS]
        chosen = ["-k", "cuda or test_gpu", *files] if self.on_gpu else files[:1]
        sys.exit(subprocess.call([sys.executable, "-m", "pytest", "-q", *chosen], cwd=Path(__file__).parents[1]))

    def _tiles(self) -> np.ndarray:
        return np.load(self.scratch / "tiles.npz")["pixels"]

    def _network(self) -> torch.nn.Module:
        return load_network(resolve_encoder(self.encoder)).to(self.device, memory_format=torch.channels_last)

    def _exact_vectors(self) -> np.ndarray:
        return load_network(resolve_encoder(self.encoder))(torch.from_numpy(self._tiles()[:4])).numpy()

    def _forward(self, network: Callable, batch: torch.Tensor, precision: str) -> torch.Tensor:
        with torch.inference_mode(), torch.autocast(self.device.type, DTYPES[precision], precision != "fp32"):
            return network(batch).float()

    def _network_rate(self, network: Callable, precision: str) -> float:
        batch = torch.from_numpy(self._tiles()).to(self.device)
        return self._rate(lambda: len(self._forward(network, batch, precision)))

    def _runtime_rate(self, runtime: Runtime) -> float:
        tiles, count = self._tiles(), (16 if self.on_gpu else 1) * self.batch_tiles
        return self._rate(lambda: sum(1 for _ in runtime.encode(islice(cycle(tiles), count))))

    def _rate(self, work: Callable[[], float]) -> float:
        """Return how many tiles a second `work` does, after one call to warm up. It returns its count of tiles."""

        def finished() -> float:
            count = work()
            if self.on_gpu:
                torch.cuda.synchronize(self.device)
            return count

        finished()
        started, done = time.perf_counter(), 0.0
        while time.perf_counter() - started < self.seconds:
            done += finished()
        return done / (time.perf_counter() - started)


def _least_cosine(found: np.ndarray, exact: np.ndarray) -> float:
    return float(((found * exact).sum(axis=1) / np.linalg.norm(found, axis=1) / np.linalg.norm(exact, axis=1)).min())
