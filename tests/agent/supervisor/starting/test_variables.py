import socket

import pytest

from tests.agent.pod import Pod

PROGRAM = """
import jax
from jax._src import clusters
jax.distributed.initialize()
print(clusters.GkeTpuCluster.is_env_present(), jax.process_count())
"""


@pytest.mark.slow
def test_a_bare_initialize_takes_jaxs_path_for_gke_and_asks_no_metadata_server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as metadata_server:
        with Pod(tmp_path, GCE_METADATA_IP=f"127.0.0.1:{metadata_server.getsockname()[1]}") as pod:
            result = pod.start().run("python", "main.py", files={"main.py": PROGRAM})

        assert (result.exit_code, result.out[-1:]) == (0, ["True 1"]), result
        metadata_server.setblocking(False)
        with pytest.raises(BlockingIOError):
            metadata_server.accept()
