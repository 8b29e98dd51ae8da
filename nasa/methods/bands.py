"""The bands of layers whose head outputs a read-out or a guard may read."""

_DEPTHS = ((0.43, 0.71), (0.52, 0.71), (0.62, 0.71), (0.43, 0.62), (0.52, 0.81))
"""Each band's start and end, as shares of the model's depth. Earlier and later layers gave worse read-outs."""


def candidate_bands(layer_count: int) -> list[range]:
    """Return the bands for a model of this depth. The first is the default."""
    starts = ((min(round(layer_count * start), layer_count - 1), round(layer_count * end)) for start, end in _DEPTHS)
    return list(dict.fromkeys(range(start, max(end, start + 1)) for start, end in starts))


def all_band_layers(layer_count: int) -> range:
    bands = candidate_bands(layer_count)
    return range(min(band.start for band in bands), max(band.stop for band in bands))


def band_slice(band: range, layer_count: int) -> slice:
    """Return where a band lies among the layers of `all_band_layers`."""
    start = all_band_layers(layer_count).start
    return slice(band.start - start, band.stop - start)
