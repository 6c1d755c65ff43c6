"""A Ray cluster of three nodes on loopback, as a program. It ends when its input does.

It prints its address, and kills the node whose id starts with each line that it reads.
"""

import os
import sys

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's one switch for staying on loopback
    "RAY_AUTH_MODE": "token",  # the caller sets RAY_AUTH_TOKEN
}


def main():
    os.environ.update(ENVIRONMENT)
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Even with the dashboard and usage statistics off, this server asks the clouds' metadata
    # addresses where it runs. Trials do not need it.
    Node.start_api_server = lambda self, **_: setattr(self, "_webui_url", None)
    small = {"object_store_memory": 80 * 2**20, "node_ip_address": "127.0.0.1"}
    head = {"num_cpus": 0, "include_dashboard": False, "no_monitor": True}
    cluster = Cluster(initialize_head=True, head_node_args=small | head)
    try:
        nodes = [cluster.add_node(num_cpus=1, **small) for _ in range(2)]
        print(cluster.address, flush=True)
        for line in sys.stdin:
            (node,) = (node for node in nodes if node.node_id.startswith(line.strip()))
            cluster.remove_node(node, allow_graceful=False)
            print("killed", flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main()
