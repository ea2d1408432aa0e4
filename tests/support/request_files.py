"""An OTLP receiver for a guest, which the host cannot reach. It writes each request to a shared folder."""

import itertools
import sys
import threading
from pathlib import Path

from tests.support.receiver import OK, Receiver, Request


def requests_in(folder, signal):
    return [Request(signal, {}, path.read_bytes(), 0) for path in sorted(folder.glob(f"*.{signal}"))]


def events_in(requests):
    """The attributes of each."""
    return [
        {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in record.attributes}
        for request in requests
        if request.path.endswith("logs")
        for record in request.log_records
    ]


def _serve(folder):
    numbers = itertools.count()

    def keep(request):
        draft = folder / f"{next(numbers):05}"
        draft.write_bytes(request.body)
        draft.rename(draft.with_suffix("." + request.path.rpartition("/")[2]))
        return OK

    (folder / "url").write_text(Receiver(usual=keep).url)
    threading.Event().wait()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
