import sys
from types import SimpleNamespace

from torch.distributed import HashStore

from train.config import LaunchConfig
from train.engines import network
from train.engines.worker import _interface


def test_the_route_to_this_machine_is_loopback():
    assert network.interface_towards("localhost") == ("lo0" if sys.platform == "darwin" else "lo")


def test_the_first_node_avoids_loopback_though_its_own_name_resolves_to_it(monkeypatch):
    """The routes are made up, and no socket is opened."""
    assignment = SimpleNamespace(main_address="first", launcher=LaunchConfig(nodes=2, processes=2))
    store, chosen = HashStore(), {}
    nodes = [
        ((3, 2), {"first": "192.0.2.2"}, {"ens2": "192.0.2.2"}),
        ((0, 1), {"first": "127.0.0.1", "192.0.2.2": "192.0.2.1"}, {"ib0": "192.0.2.1"}),
    ]
    for ranks, routes, cards in nodes:
        cards = {"lo": "127.0.0.1", "docker0": "198.51.100.1", **cards}
        listed = {name: [SimpleNamespace(address=address)] for name, address in cards.items()}
        monkeypatch.setattr(network, "address_towards", routes.__getitem__)
        monkeypatch.setattr(network.psutil, "net_if_addrs", listed.copy)
        chosen |= {rank: _interface(assignment, store, rank) for rank in ranks}
    assert chosen == {0: "ib0", 1: "ib0", 2: "ens2", 3: "ens2"}
