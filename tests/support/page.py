"""Series as Prometheus names them, to ask questions of."""

from collections import Counter

from prometheus_client.parser import text_string_to_metric_families


class Page:
    def __init__(self, samples):
        """`samples` are (name, labels, value)."""
        self.samples = list(samples)

    @classmethod
    def parse(cls, text):
        text = text.decode() if isinstance(text, bytes) else text
        families = text_string_to_metric_families(text)
        return cls(
            (sample.name, sample.labels, sample.value) for family in families for sample in family.samples
        )

    @property
    def names(self):
        return {name for name, _, _ in self.samples}

    def select(self, name, /, **wanted):
        return [
            (labels, value)
            for n, labels, value in self.samples
            if n == name and wanted.items() <= labels.items()
        ]

    def total(self, name, /, **wanted):
        """None if there is no such series, which is not the same as 0."""
        found = self.select(name, **wanted)
        return sum(value for _, value in found) if found else None

    def by(self, name, /, *keys, **wanted):
        sums = Counter()
        for labels, value in self.select(name, **wanted):
            key = tuple(labels.get(key, "") for key in keys)
            sums[key if len(keys) > 1 else key[0]] += value
        return dict(sums)

    def series(self, ignoring=()):
        """Each series' value. An empty label is the same as none, as in Prometheus."""
        found = {}
        for name, labels, value in self.samples:
            key = (name, frozenset((k, v) for k, v in labels.items() if v and k not in ignoring))
            assert key not in found, f"{key} is there twice"
            found[key] = value
        return found
