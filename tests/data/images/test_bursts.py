import numpy as np
import pytest
from PIL import Image
from support import Blobs

from openset.data.images.bursts import find_bursts, find_bursts_of_few
from openset.data.images.near_duplicates import make_thumbnail


def assert_found(groups, truth):
    bursts = set(truth)
    assert sum(len(set(groups[truth == burst])) > 1 for burst in bursts) <= 0.02 * len(bursts)
    assert len(set(groups)) >= 0.9 * len(bursts)


def one_class(rows, cut=0.5, **more):
    return find_bursts(np.zeros(len(rows), int), cut, embeddings=np.asarray(rows), **more)


def scene(rng):
    coarse = Image.fromarray(rng.integers(0, 256, (10, 10, 3), dtype=np.uint8))
    return np.array(coarse.resize((80, 80), Image.Resampling.BICUBIC))


def shaken(pixels, rng):
    y, x = rng.integers(0, 8, 2)
    frame = pixels[y : y + 72, x : x + 72] * rng.uniform(0.85, 1) + rng.normal(0, 3, (72, 72, 3))
    return make_thumbnail(Image.fromarray(frame.clip(0, 255).astype(np.uint8)))


@pytest.mark.parametrize(
    "sizes",
    [[5] * 10, [40, 6, 1, 1], [10] * 450, [100] * 4, [100, 30, 10, 10] + [3] * 10],
    ids=["even", "one-long", "large", "all-long", "mixed"],
)
def test_bursts_are_found(sizes):
    blobs = Blobs(features=64, spread=1.0)
    scenes, _ = blobs.draw([len(sizes)])
    truth = np.arange(len(sizes)).repeat(sizes)
    rows = scenes[truth] + 0.05 * blobs.noise(len(truth))
    assert_found(one_class(rows, 0.45), truth)
    assert len(set(one_class(rows, 0))) == len(truth)


@pytest.mark.parametrize(
    "looks",
    [[50, 50], [12, 12], [80, 20], [40, 40, 40], [95, 2, 2, 1], [45, 45, 3, 2], [950, *[10] * 5]],
    ids=str,
)
def test_looks_and_wrong_labels_are_no_bursts(looks):
    rows, truth = Blobs(features=64, spread=0.2).draw(looks)
    groups = one_class(rows)
    for look in np.flatnonzero(np.array(looks) > 10):
        assert len(set(groups[truth == look])) >= 0.9 * looks[look]


def test_bursts_are_found_within_each_of_two_looks():
    blobs = Blobs(features=64, spread=0.1)
    scenes, _ = blobs.draw([6, 6])
    truth = np.arange(12).repeat(20)
    assert_found(one_class(scenes[truth] + 0.04 * blobs.noise(240)), truth)


def test_many_looks_are_told_from_bursts_by_their_pixels():
    rng = np.random.default_rng(0)
    rows, truth = Blobs(features=64, spread=0.2).draw([30] * 6)
    scenes = [scene(rng) for _ in truth]
    unrelated = np.stack([shaken(pixels, rng) for pixels in scenes])
    frames = np.stack([shaken(scenes[burst], rng) for burst in truth])
    assert len(set(one_class(rows, thumbnails=unrelated.__getitem__))) > 170
    assert_found(one_class(rows, thumbnails=frames.__getitem__), truth.numpy())


@pytest.mark.parametrize("sizes", [[100, 30, 30] + [10] * 8 + [3] * 4, [1] * 200], ids=str)
def test_pixels_alone_find_shaken_frames_and_nothing_else(sizes):
    rng = np.random.default_rng(0)
    scenes, truth = (
        [scene(rng) for _ in sizes],
        rng.permutation(np.arange(len(sizes)).repeat(sizes)),
    )
    thumbnails = np.stack([shaken(scenes[burst], rng) for burst in truth])
    assert_found(find_bursts(np.zeros_like(truth), 0.5, thumbnails=thumbnails.__getitem__), truth)


def wandering(count, frames):
    blobs = Blobs(features=64)
    walks = 0.3 * blobs.noise(count * frames).reshape(count, frames, -1).cumsum(1)
    return (blobs.draw([count])[0][:, None] + walks).flatten(0, 1)


def test_the_order_of_the_files_gives_two_videos_away():
    assert_found(one_class(wandering(2, 150)), np.arange(2).repeat(150))


@pytest.mark.parametrize("strays", [0, 1, 20])
def test_a_class_that_is_one_video_can_still_be_held_out_in_parts(strays):
    groups = one_class(np.vstack([wandering(1, 300), Blobs(1, features=64).noise(strays)]))[:300]
    assert 3 <= len(set(groups)) <= 5
    assert np.count_nonzero(np.diff(groups)) == len(set(groups)) - 1


def fixed_camera(views, rng):
    """Thumbnails and embeddings in which noise outweighs what changes from frame to frame."""
    ground = make_thumbnail(Image.fromarray(scene(rng))) / 2 + 64
    looks = rng.normal(0, 0.3, (views.shape[1], *ground.shape))
    frames = ground + np.tensordot(views, looks, 1) + rng.normal(0, 1, (len(views), *ground.shape))
    return 3 + views + rng.normal(0, 1, views.shape), frames.round().astype(np.uint8)


@pytest.mark.parametrize("frames", [40, 80, 700])
def test_footage_in_which_little_moves_is_a_few_groups(frames):
    rng = np.random.default_rng(0)
    rows, thumbnails = fixed_camera(rng.normal(0, 0.17, (frames, 64)).cumsum(0), rng)
    assert len(set(one_class(rows))) > frames / 4  # without the pixels
    for embeddings in (rows, None):
        groups = find_bursts(
            np.zeros(frames, int), 0.5, embeddings=embeddings, thumbnails=thumbnails.__getitem__
        )
        assert 2 <= len(set(groups)) <= 8


@pytest.mark.parametrize(("items", "shots"), [(16, 1), (80, 1), (40, 5), (4, 50)])
def test_separate_items_before_a_fixed_camera_are_no_footage(items, shots):
    rng = np.random.default_rng(0)
    rows, thumbnails = fixed_camera(rng.normal(0, 2, (items, 64)).repeat(shots, 0), rng)
    assert np.abs(np.diff(thumbnails.astype(int), axis=0)).mean() < 10
    assert len(set(one_class(rows, thumbnails=thumbnails.__getitem__))) >= 0.9 * items


def test_equal_rows_do_not_make_a_video_or_a_division_by_zero():
    with np.errstate(all="raise"):
        assert len(set(one_class(np.ones((40, 8))))) == 40


def test_three_new_rows_borrow_the_spread_of_their_class():
    blobs = Blobs(features=256, spread=0.5)
    known, known_labels = blobs.draw([30, 30])
    new, labels = blobs.draw([3, 3, 2])
    new += 0.5 * blobs.noise(1)  # other light moves all new rows away from the known ones
    new[1] = new[0] + 0.05 * blobs.noise(1)
    groups = find_bursts_of_few(
        labels.numpy(),
        new.numpy(),
        0.5,
        known_labels=known_labels.numpy(),
        known_embeddings=known.numpy(),
    )
    assert groups.tolist() == [0, 0, 1, 2, 3, 4, 5, 6]
