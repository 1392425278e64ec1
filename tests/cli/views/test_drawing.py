import io
import itertools
import re
from xml.etree import ElementTree

import pytest
from rich.console import Console

from tpusystem.model.replication import Replication, plan_replication
from tpusystem.model.shape import resolve_shape
from tpusystem.model.topology import Topology
from tpusystem_cli.views.drawing import svg, terminal
from tpusystem_cli.views.drawing.picture import compose


def subject(size, slices=1, **spec):
    topology = Topology.expected(resolve_shape(size), slices)
    return topology, plan_replication(Replication.from_spec(spec), topology).assignment


def printed(drawn, by, width=100):
    console = Console(width=width, file=io.StringIO(), color_system=None)
    console.print(terminal.draw(*drawn, by))
    return "\n".join(line.rstrip() for line in console.file.getvalue().splitlines())


def svg_labels(drawn, by):
    texts = ElementTree.fromstring(svg.draw(*drawn, by)).iterfind(".//{*}text")
    return [text.text for text in texts if not text.get("class")]


def test_lines_and_labels_show_hosts_without_colour():
    assert printed(subject("v5e-16"), "host").endswith("""
     0     1     2     3
  ┌───────────┬───────────┐
0 │ 0.0   0.1 │ 1.0   1.1 │
1 │ 0.2   0.3 │ 1.2   1.3 │
  ├───────────┼───────────┤
2 │ 2.0   2.1 │ 3.0   3.1 │
3 │ 2.2   2.3 │ 3.2   3.3 │
  └───────────┴───────────┘""")


def test_a_chips_two_devices_are_side_by_side():
    text = printed(subject("tpu7x-8", coresPerReplica=2), "replica")

    assert text.startswith("TPU7x 2x2x1: 1 host, 4 chips, 8 devices")
    assert "1 │ 3.0   3.1 │ 2.0   2.1 │" in text


def test_each_layer_of_each_slice_has_a_title():
    titles = re.findall(r"slice (\d), z=(\d)", printed(subject("v4-16", slices=2), "host"))

    assert titles == list(itertools.product("01", "01"))


def test_idle_devices_are_dashes():
    assert svg_labels(subject("v5e-4", replicas=1), "replica") == ["0", "-", "-", "-"]


def test_without_an_assignment_replicas_are_in_host_order():
    assert svg_labels((subject("v5e-4")[0], None), "replica") == ["0", "1", "2", "3"]


@pytest.mark.parametrize("width", [30, 80, 200])
def test_every_device_is_drawn_once_at_any_width(width):
    drawn = subject("tpu7x-128", coresPerReplica=16)
    expected = sorted(f"{replica}.{core}" for replica in range(8) for core in range(16))

    assert sorted(re.findall(r"\d+\.\d+", printed(drawn, "replica", width))) == expected
    assert sorted(svg_labels(drawn, "replica")) == expected


def test_the_largest_slice_has_one_cell_a_host():
    drawn = subject("tpu7x-18432")

    assert svg_labels(drawn, "host") == [str(host) for host in range(2304)]
    assert "2302 2303" in printed(drawn, "host")


def test_the_terminal_says_what_it_leaves_out():
    assert "Not shown: 21 of 24 layers" in printed(subject("tpu7x-18432"), "replica")


@pytest.mark.parametrize("cores", [1, 2, 8])
def test_neighbours_share_a_colour_only_within_a_replica(cores):
    for layer in compose(*subject("tpu7x-128", coresPerReplica=cores), "replica").layers:
        for line in (*layer.rows, *zip(*layer.rows, strict=True)):
            assert all((a.colour == b.colour) == (a.group == b.group) for a, b in itertools.pairwise(line))
