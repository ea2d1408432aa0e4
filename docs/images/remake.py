"""Takes the picture of the demo's status page. It needs Chromium.

python -m docs.images.remake
"""

import struct
import tempfile
import zlib
from pathlib import Path

from tests.support.agent import RunningAgent
from tests.support.browser import Chromium
from tests.support.status_page import status_page

_PICTURE = Path(__file__).with_name("status-page.png")
# The picture ends below the cards of who runs and who waits.
_HEIGHT = "Math.round([...document.querySelectorAll('.columns')].at(-1).getBoundingClientRect().bottom) + 15"


def compressed(png: bytes) -> bytes:
    """The same pixels in a smaller file, as Chromium compresses for speed."""
    chunks, start = {}, 8
    while start < len(png):
        length, kind = struct.unpack_from(">I4s", png, start)
        chunks[kind] = chunks.get(kind, b"") + png[start + 8 : start + 8 + length]
        start += length + 12
    chunks[b"IDAT"] = zlib.compress(zlib.decompress(chunks[b"IDAT"]), 9)
    return png[:8] + b"".join(
        struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        RunningAgent(Path(folder), "--demo") as agent,
        Chromium(folder) as chromium,
    ):
        status_page(agent)
        chromium.load(f"{agent.url}/", width=1200)
        chromium.screenshot(_PICTURE, chromium.evaluate(_HEIGHT))
    _PICTURE.write_bytes(compressed(_PICTURE.read_bytes()))
