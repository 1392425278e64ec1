import json

import pytest

from tpusystem.client.errors import ClusterWarning
from tpusystem.client.kube.decoding import MAX_DEPTH, TOO_DEEP, decode


def system(name, depth):
    nested = '{"a":' * depth + r'"]} \" [{"' + "}" * depth
    return f'{{"kind":"TPUSystem","spec":{nested},"metadata":{{"namespace":"team","name":"{name}"}}}}'


@pytest.mark.filterwarnings("error")
def test_a_resource_at_the_limit_is_left_whole():
    answer = system("fine", MAX_DEPTH - 1).encode()

    assert decode(answer) == json.loads(answer)


@pytest.mark.parametrize("depth", [MAX_DEPTH, 600, 9000])
def test_a_deep_resource_is_cut_and_named_and_its_neighbours_stay_whole(depth):
    items = [system("before", 3), system("deep", depth), system("after", 3)]

    with pytest.warns(ClusterWarning, match="TPUSystem team/deep is nested too deeply") as warned:
        before, deep, after = decode(f'{{"items":[{",".join(items)}]}}'.encode())["items"]

    assert len(warned) == 1
    assert (before, after) == (json.loads(items[0]), json.loads(items[2]))
    assert json.dumps(deep["spec"]) == '{"a": ' * (MAX_DEPTH - 3) + f'"{TOO_DEEP}"' + "}" * (MAX_DEPTH - 3)
