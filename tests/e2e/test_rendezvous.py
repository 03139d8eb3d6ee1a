"""How nodes find each other without SLURM, and what they say when they cannot."""

import re

import pytest

from harness import DDPD, user_environment, wait_all
from hosts import QUICK
from idle_worker import IDLER, variables_of


def test_a_rendezvous_that_times_out_names_who_is_missing(start_node):
    brief = {"timeout": "3s"}
    nodes = [start_node(n, IDLER, 1, brief, host=min(n, 1), nodes=4) for n in (0, 2)]
    lonely = start_node(1, IDLER, 1, brief | {"endpoint": "gpu01:1234"})
    wait_all([*nodes, lonely], 1)
    assert all("within 3s; missing: node 1, node 3" in node.stderr for node in nodes)
    assert "missing: node 0 (gpu01:1234): cannot connect" in lonely.stderr
    assert re.search(r"waiting up to \ds more for node 1, ", nodes[0].stderr)
    assert "still waiting for node 0 (gpu01:1234): cannot connect" in lonely.stderr


def check_on(host, flags):
    command = [DDPD, "check", "--nnodes=2", *flags.split(), "--no-python", "true"]
    return host.run(*command, env=user_environment(), check=False)


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("endpoint", "fe80::1", "needs this host's interface, as in fe80::1%eth0"),
        ("endpoint", "224.0.0.1", "is a multicast or broadcast address"),
        ("local_address", "fe80::2", "needs this host's interface, as in fe80::2%eth0"),
        ("local_address", "gpu01", "is not an address of this host"),
    ],
)
def test_an_address_that_can_never_work_is_refused_at_once(start_node, network, key, value, reason):
    run = start_node(1, IDLER, 1, {key: value, "node_rank": None}).wait(2)
    checked = network.hosts[1].run(DDPD, "check", run.file, env=run.environment, check=False)
    assert (checked.returncode, checked.stderr) == (2, run.stderr)
    assert f"rendezvous.{key}: " in run.stderr
    assert reason in run.stderr


def test_a_service_refuses_an_address_that_can_never_work(serve):
    refusal = serve().submit("a", "true", code=2, nodes=2, rendezvous={"endpoint": "fe80::1"})
    assert "is link-local" in refusal.stderr


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--rdzv-endpoint=gpu03", 'cannot look up "gpu03"'),
        ("--rdzv-endpoint=10.8.0.1", "this host has no route to 10.8.0.1"),
        ("--rdzv-endpoint=[fe80::1%nic9]", "not a link-local address on an interface of this host"),
        ("--rdzv-endpoint=gpu01 --node-rank=0", 'this is node 0, but "gpu01" is not one of its'),
        ("--rdzv-endpoint=gpu01 --local-addr=gpu03", 'local_address: cannot look up "gpu03"'),
        ("--rdzv-endpoint=gpu01 --local-addr=127.0.0.1", "which no other host can reach"),
    ],
)
def test_an_address_that_may_yet_work_is_warned_of_at_once(network, flags, warning):
    result = check_on(network.hosts[1], flags)
    assert (result.returncode, warning in result.stderr) == (0, True), result.stderr


def test_a_sound_rendezvous_gets_no_warning(network):
    results = [check_on(host, "--rdzv-endpoint=gpu01") for host in network.hosts]
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 2


def test_nodes_that_each_take_themselves_for_node_0_or_for_another_say_why(start_node):
    nobodys = {"timeout": "2s", "node_rank": None, "endpoint": "login"}
    nodes = [start_node(1, IDLER, 1, nobodys | {"endpoint": e}) for e in ("login", "localhost")]
    wait_all(nodes, 1)
    assert "Node 0 is the host that has the endpoint's address" in nodes[0].stderr
    assert nodes[1].stderr.count("The endpoint is loopback") == 2  # early, and in the error


def test_a_local_address_that_resolves_to_loopback_is_not_advertised(start_node, network):
    nodes = [
        start_node(n, "printenv MASTER_ADDR", 1, {"local_address": f"gpu0{n + 1}"}) for n in (0, 1)
    ]
    wait_all(nodes)
    assert nodes[1].log(1) == f"{network.hosts[0].address}\n"
    assert '"gpu01" is loopback on this host' in nodes[0].stderr


def test_link_local_addresses_work_though_the_interfaces_differ_in_name(
    start_node, network, request
):
    first, second = network.hosts
    first.run(
        "ip", "link", "add", "nic0", "type", "veth", "peer", "nic1", "netns", second.holder.pid
    )
    request.addfinalizer(lambda: first.run("ip", "link", "delete", "nic0"))
    for n, host in enumerate(network.hosts):
        host.run("ip", "link", "set", f"nic{n}", "addrgenmode", "none", "up")
        host.run("ip", "address", "add", f"fe80::{n + 1}/64", "dev", f"nic{n}", "nodad")
    command = "printenv MASTER_ADDR GLOO_SOCKET_IFNAME"
    nodes = [start_node(n, command, 1, {"endpoint": f"[fe80::1%nic{n}]"}) for n in (0, 1)]
    wait_all(nodes)
    assert [nodes[n].log(n) for n in (0, 1)] == ["fe80::1%nic0\nnic0\n", "fe80::1%nic1\nnic1\n"]


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"hook": "fp16"}, ["fp16", "allreduce"]),
        ({"nodes": 3}, ["gpu02 has nodes 3, but node 0 (gpu01) has 2"]),
        ({"restart": {"max": 4}}, ["restart.max 4"]),
    ],
)
def test_nodes_that_disagree_both_say_how(start_node, other, words):
    nodes = [start_node(0, IDLER), start_node(1, IDLER, **other)]
    wait_all(nodes, 2)
    assert all(word in node.stderr for word in words for node in nodes)


def test_another_job_and_a_duplicate_node_rank_are_rejected_and_disturb_nothing(
    start_node, tmp_path
):
    nodes = [start_node(n, IDLER, 1, QUICK) for n in (0, 1)]
    variables_of(nodes[0], range(2))
    stranger = start_node(1, IDLER, 1, QUICK, name="other")
    twin = start_node(1, IDLER, 1, QUICK)
    assert 'gpu02 has job "other", but node 0 (gpu01) has "job"' in stranger.wait(2).stderr
    assert "both gpu02 and gpu02 have node rank 1" in twin.wait(2).stderr
    (tmp_path / "go").touch()
    wait_all(nodes)
