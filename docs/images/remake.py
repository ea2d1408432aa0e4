"""Takes the picture of the demo's status page. It needs Chromium.

python -m docs.images.remake
"""

import tempfile
from pathlib import Path

from tests.support.agent import RunningAgent
from tests.support.browser import Chromium
from tests.support.status_page import status_page

_PICTURE = Path(__file__).with_name("status-page.png")
# The picture ends below the cards of who runs and who waits.
_HEIGHT = "Math.round([...document.querySelectorAll('.columns')].at(-1).getBoundingClientRect().bottom) + 15"

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        RunningAgent(Path(folder), "--demo") as agent,
        Chromium(folder) as chromium,
    ):
        status_page(agent)
        chromium.load(f"{agent.url}/", width=1200)
        chromium.screenshot(_PICTURE, chromium.evaluate(_HEIGHT), scale=0.8)
