"""What a cell shows reaches the model as an image."""

import base64
import io
import itertools

import pytest
from PIL import Image
from support.server import Server, cell, fail

RED = "from PIL import Image; red = Image.new('RGB', (7, 5), 'red'); "


def shown(world, *codes):
    """For each cell, the images that it added to the next request."""
    with Server([*map(cell, codes), "done"]) as server:
        world.run(server)
    images = [seen.images for seen in server.requests if seen.purpose == "turn"]
    return [
        [Image.open(io.BytesIO(base64.b64decode(data))) for data in after[len(before) :]]
        for before, after in itertools.pairwise(images)
    ]


def test_each_way_to_show_an_image(world):
    told = shown(
        world,
        RED + "red",
        "display(red); 1",
        "red.show()",
        "red.convert('CMYK')",
        "red.save('r.png'); import IPython.display as d; d.display(d.Image('r.png'))",
        "red.show(); red",
        "red;",
    )
    assert [[image.size for image in each] for each in told] == [[(7, 5)]] * 6 + [[]]


@pytest.mark.slow
def test_each_way_to_show_a_figure(world):
    pytest.importorskip("matplotlib")
    told = shown(
        world,
        "%matplotlib inline\nimport matplotlib.pyplot as plt; plt.plot([1]); plt.show()",
        "plt.switch_backend('Agg')\nfor n in (1, 2): plt.plot([0, n]); plt.show()",
        "fig, ax = plt.subplots(); display(fig)",
        "fig.show()",
        "fig",
        "ax",
        "plt.plot([1]); plt.savefig('quiet.png')",
    )
    assert list(map(len, told)) == [1, 2, 1, 1, 1, 1, 0]


@pytest.mark.slow
def test_a_figure_can_be_saved_after_it_was_shown(world):
    pytest.importorskip("matplotlib")
    world.cells("import matplotlib.pyplot as p; p.plot([1, 2]); p.show(); p.savefig('a.png')")
    assert Image.open(world.project / "a.png").convert("L").getextrema()[0] < 100


def test_too_many_images_do_not_fail_the_cell(world):
    (told,) = world.cells(RED + "\nfor n in range(10): display(red.resize((n + 1, 1)))\n'end'")
    assert told.startswith("'end'")
    assert "at most 8 images" in told


def test_a_model_without_sight_is_told(world):
    def script(seen):
        if seen.images:
            return fail(400, "This model does not support image input")
        return "done" if seen.turn else cell(RED + "red")

    with Server(script) as server:
        assert world.run(server).code == 0
    assert "you cannot see it" in server.requests[-1].last
