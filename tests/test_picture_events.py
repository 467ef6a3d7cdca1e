import itertools

import numpy as np
import pytest

from rudder_gym.data import frames as frames_module
from rudder_gym.data.frames import Frames
from rudder_gym.data.pictures import as_planes, pool
from rudder_gym.encoding import events
from rudder_gym.encoding.event_counts import EventCounts
from rudder_gym.encoding.events import Event
from rudder_gym.encoding.palette import Palette, PixelStatistics

GREYS = Palette(low=0.0, step=1.0, channels=1, block=1, is_rgb=False)


def naive_count(event, before, after):
    """An event's count on one step, from sets of cells."""
    side = 2**event.scale
    height, width = (-(-size // side) for size in before.shape)

    def cells(picture, colour):
        return {(y // side, x // side) for y, x in np.argwhere(picture == colour)}

    def near(some):
        return {(y + i, x + j) for y, x in some for i in (-1, 0, 1) for j in (-1, 0, 1)}

    every = set(itertools.product(range(height), range(width)))
    allowed = [
        every,
        {(y, x) for y, x in every if 0 < y < height - 1 and 0 < x < width - 1},
        {(y, x) for y, x in every if y * 8 // height == event.other},
        {(y, x) for y, x in every if x * 8 // width == event.other},
        near(cells(before, event.other)),
        near(cells(after, event.other)),
        cells(before, event.other),
        cells(after, event.other),
    ][event.place]
    old, new = cells(before, event.colour), cells(after, event.colour)
    change = len(new & allowed) - len(old & allowed)
    single = [old - new, new - old, old ^ new, old - near(new), new - near(old), new, old]
    return [change, max(-change, 0), max(change, 0), *(len(s & allowed) for s in single)][
        event.kind
    ]


@pytest.mark.parametrize("seed", range(6))
def test_both_ways_of_counting_agree_with_sets_of_cells(seed, monkeypatch):
    monkeypatch.setattr(frames_module, "_MAX_CHUNK_STEPS", 2)
    rng = np.random.default_rng(seed)
    shape, shades = rng.integers(5, 31, 2), rng.choice([3, 12, 40])
    pictures = rng.integers(shades, size=(6, *shape)) * (rng.random((6, *shape)) < 0.1)
    counts = EventCounts.of(Frames.of(pictures).packed(), GREYS)
    colours = GREYS.colours(as_planes(pictures))
    around = np.stack([colours[:, :-1], colours[:, 1:]], axis=1)
    for key in rng.choice(counts.keys, 60):
        found = Event(*map(int, Event.from_key(key)))
        # The same event of another colour may never happen, and must then count 0.
        for event in (found, found._replace(colour=rng.integers(shades))):
            expected = [naive_count(event, *pair) for pair in itertools.pairwise(pictures)]
            assert counts.series(event.key).tolist() == expected, event
            assert event.counts(around).tolist() == expected, event


def test_a_segment_has_the_event_counts_of_its_own_pictures():
    pictures = np.random.default_rng(0).integers(3, size=(300, 6, 7))
    segment = Frames.of(pictures).between(100, 290).between(150, 160)
    cut, own = EventCounts.of(segment, GREYS), EventCounts.of(Frames.of(pictures[250:261]), GREYS)
    for part in ("keys", "edges", "times", "counts"):
        np.testing.assert_array_equal(getattr(cut, part), getattr(own, part))


def test_a_thing_that_moves_does_not_vanish():
    pictures = np.zeros((3, 8, 8), int)
    pictures[0, 2, 7] = pictures[1, 3, 6] = 1
    counts = EventCounts.of(Frames.of(pictures), GREYS)
    assert counts.series(Event(events.LEAVES, 0, 0, 0, 1).key).tolist() == [1, 1]
    assert counts.series(Event(events.VANISHES, 0, 0, 0, 1).key).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("shape", "planes"),
    [
        ((84, 84), (84, 84, 1)),
        ((3, 210, 160), (210, 160, 3)),
        ((4, 64, 48, 3), (64, 48, 12)),
        ((40, 10, 10), (10, 10, 40)),
        ((10, 10, 40), (10, 10, 40)),
        ((360, 640, 3), (180, 320, 3)),
    ],
)
def test_height_and_width_are_found(shape, planes):
    assert as_planes(np.zeros((2, *shape), np.uint8)).shape == (2, *planes)


def test_a_stack_and_enlarged_pixels_are_recognised():
    pictures = np.random.default_rng(0).integers(2, size=(12, 8, 8, 3)).repeat(5, 1).repeat(5, 2)
    stacks = np.stack([pictures[t : t + 4] for t in range(9)])
    palette = Palette.of([PixelStatistics.of(Frames.of(stacks))])
    assert (palette.channels, palette.block, palette.is_rgb) == (3, 5, True)


def test_pooling_is_the_mean_of_each_block():
    pictures = np.random.default_rng(0).random((40, 2, 24, 16, 3))
    expected = pictures.reshape(40, 2, 8, 3, 8, 2, 3).mean(axis=(3, 5))
    np.testing.assert_allclose(pool(pictures), expected)
