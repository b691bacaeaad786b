"""Open a slide, find its tissue, lay tiles on it and read them fast."""

import logging
import warnings

# The readers remark on every odd tag, by file name. What matters of that is said in the slide's own row.
for _library in ("tifffile", "imagecodecs", "PIL"):
    logging.getLogger(_library).addHandler(logging.NullHandler())
warnings.filterwarnings("ignore", module=r"tifffile|PIL\.TiffImagePlugin")
