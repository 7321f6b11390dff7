"""A learner, `rbi serve` and thin clients, each in a process of its own, on loopback."""

import json
import os
import pickle
import re
import socket
import subprocess
import sys

import grpc
import gymnasium
import numpy as np
import psutil
import pytest

import rbi
from rbi.remote import wire
from rbi.remote.tokens import server_token
from rbi.runs.packing import pack
from tests.support import action_envs, commands
from tests.support.commands import CHECKOUT, ENDLESS, SMALL, metric, runs, saved_steps, wait_until

TOKEN = "sésame-open-0123456789"
EXAMPLE = CHECKOUT / "scripts/thin_client.py"
CART = "outside/cart --set env.kwargs.observation={shape=[4]} --set env.kwargs.action={choices=2}"


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("RBI_TOKEN", TOKEN)


def serve(shell, options="", game="outside/cart", algorithm="dqn"):
    server = shell.rbi(f"serve {algorithm} demo {game} --port 0 {options}")
    found = wait_until(lambda: re.search(r"Serving on (\S+),", server.output) or server.poll())
    return server, found[1]


def play(client, steps):
    """Play CartPole for `steps` steps, and return the scores of the episodes that ended."""
    env, scores = gymnasium.make("CartPole-v1"), [0]
    client.start(*env.reset(seed=0))
    for _ in range(steps):
        scores[-1] += 1
        if not client.report(*env.step(client.act())):
            scores.append(0)
            client.start(*env.reset())
    return scores[:-1]


def test_the_example_trains_on_an_environment_that_only_the_config_describes(shell, capsys):
    server, address = serve(shell)
    clients = [shell.python(EXAMPLE, address, "CartPole-v1") for _ in range(2)]
    learner = shell.rbi(f"train dqn demo {CART} {SMALL} --steps 1500 --set eval.every=500")
    assert [one.finish() for one in (learner, *clients, server)] == [0] * 4
    run = rbi.Run(runs()[0].path)
    scored, played = run.evaluations(), run.episodes()
    assert set(scored["mode"]) == {"clients"}
    assert scored["score"].tolist()[-2:] == played["score"].tolist()[-2:]
    assert (played["score"] == played["length"]).all()
    assert commands.rbi(f"plot {run.path} --out {run.path}/plot.png") == 0
    assert rbi.load_policy(run.path).act(np.zeros(4)) in (0, 1)
    assert commands.rbi(f"eval {run.path}") == 2
    assert "Only thin clients can step outside/cart" in capsys.readouterr().err


@pytest.mark.slow
def test_a_client_gets_mixed_actions_nested_as_its_space_is(shell):
    game, env = f"{action_envs.__file__}:Mixed", action_envs.Mixed()
    _, address = serve(shell, game=game, algorithm="ppo")
    options = f"{commands.small('ppo')} --steps 1e9 --set eval.every=1e9"
    shell.rbi(f"learner ppo demo {game} {options}")
    with rbi.Client(address, TOKEN) as client:
        for seed in range(20):
            client.start(env.reset(seed=seed)[0], {"action_mask": [1, 1, 0, 1, 1]})
            assert client.act() in env.action_space
            assert not client.report(*env.step(client.act()))


def test_the_docs_show_that_example():
    code = EXAMPLE.read_text().partition("\n\n")[2]
    assert code in (CHECKOUT / "docs/how-to/thin-clients.md").read_text()


def test_bad_calls_are_refused_clearly_and_the_run_goes_on(shell):
    learner = shell.rbi(f"learner dqn demo {CART} {SMALL} --steps 400 --set eval.env=CartPole-v1")
    server, address = serve(shell, "--max-message-mb 0.01")
    listening = [
        one.laddr.ip for one in server.net_connections() if one.status == psutil.CONN_LISTEN
    ]
    assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
    with (
        rbi.Client(address, "guess") as unauthorised,
        pytest.raises(rbi.RbiError, match="token is wrong"),
    ):
        unauthorised.start(np.zeros(4))
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        rpc, authorised = channel.unary_unary(wire.METHOD), [(wire.TOKEN, TOKEN.encode())]
        for message, metadata, why in [
            (b"", [], "token is wrong"),
            (pickle.dumps([1]), authorised, "damaged"),
            (pack({}, {"client": "a"}), authorised, "number: Field required"),
        ]:
            with pytest.raises(grpc.RpcError, match=why):
                rpc(message, metadata=metadata)
    with rbi.Client(address, f"{TOKEN}\n") as client:
        with pytest.raises(rbi.RbiError, match="Call start"):
            client.act()
        client.start(np.zeros(4))
        for observation, reward, why in [
            (np.zeros(10_000), 0, "too large for the server.*--max-message-mb"),
            (np.zeros(5), 0, r"shape \(5,\)"),
            (np.zeros(4), float("nan"), "reward is nan"),
            ("text", 0, "Give numbers"),
        ]:
            with pytest.raises(rbi.RbiError, match=why):
                client.report(observation, reward)
        with pytest.raises(rbi.RunFinished):
            play(client, 10**6)
    assert (learner.finish(), server.finish()) == (0, 0)
    assert "greedy" in learner.output, "eval.env is played"


def test_a_client_survives_a_killed_learner_a_stopped_one_and_a_new_server(shell):
    learner = shell.rbi(f"learner dqn demo {CART} {ENDLESS}")
    server, address = serve(shell)
    client = shell.python(EXAMPLE, address, "CartPole-v1")
    commands.advance()
    for end in ("kill", "terminate"):
        getattr(learner, end)()
        learner.wait()
        wait_until(lambda server=server: "The learner is gone" in server.output)
        learner = shell.rbi(f"resume {runs()[0].path}")
        commands.advance()
    server.kill()
    server.wait()
    serve(shell, f"--port {address.rpartition(':')[2]}")
    commands.advance()
    assert client.poll() is None


def test_a_client_in_real_time_plays_on_beside_a_frozen_learner(shell):
    learner = shell.rbi(f"learner dqn demo {CART} {ENDLESS}")
    _, address = serve(shell)
    with rbi.Client(address, TOKEN, real_time=True) as client:
        play(client, 1)
        learner.suspend()
        play(client, 600)
        learner.resume()
        assert client.dropped_steps > 500
        early = client.dropped_steps
        wait_until(lambda: [play(client, 100), saved_steps() > 1000][1])
    learner.terminate()
    learner.finish()
    assert early <= metric(runs()[0], "clients/dropped_steps").sum() <= client.dropped_steps + 16


def test_tls_and_the_rate_limit(shell, tmp_path):
    for name in ("own", "other"):
        command = (
            f"req -x509 -newkey rsa:2048 -nodes -subj /CN=rbi -keyout {name}.key -out {name}.pem"
        )
        command += " -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    shell.rbi(f"learner dqn demo {CART} {ENDLESS}")
    _, address = serve(shell, "--tls-cert own.pem --tls-key own.key --max-rate 3")
    with rbi.Client(address, TOKEN, tls=tmp_path / "own.pem") as client:
        play(client, 6)
    for tls, why in [
        (tmp_path / "own.pem", "3 calls a second"),
        (tmp_path / "other.pem", "certificate is not trusted"),
        (False, "both or neither use TLS"),
    ]:
        with (
            rbi.Client(address, TOKEN, tls=tls, patience=0) as client,
            pytest.raises(rbi.RbiError, match=why),
        ):
            play(client, 1000)


@pytest.mark.parametrize(
    "options, why",
    [
        ("--port {taken}", "can't listen on 127.0.0.1"),
        ("--tls-cert x.pem", "both --tls-cert and --tls-key"),
        ("--tls-cert x.pem --tls-key x.key", "can't be used for TLS"),
        ("--token-file nowhere", "can't be read"),
        ("--token-file /dev/null", "16 to 1,024 characters"),
    ],
)
def test_a_server_that_cannot_start_says_why(options, why, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = options.format(taken=taken.getsockname()[1])
        assert commands.rbi(f"serve dqn demo outside/cart --port 0 {options}") == 2
    assert why in capsys.readouterr().err


def test_the_default_token_is_private_and_stays_and_a_file_may_come_from_notepad(
    monkeypatch, tmp_path
):
    monkeypatch.delenv("RBI_TOKEN")
    token, location = server_token(None)
    assert (len(token), os.stat(location).st_mode & 0o77) == (32, 0)  # noqa: PTH116
    assert server_token(None)[0] == token
    (tmp_path / "token").write_bytes(f"{TOKEN}\r\n".encode("utf-8-sig"))
    assert server_token(tmp_path / "token")[0] == TOKEN


def test_the_client_imports_little():
    code = (
        "import json, sys, rbi; rbi.Client('127.0.0.1:1', 'x'); print(json.dumps([*sys.modules]))"
    )
    loaded = set(json.loads(subprocess.check_output([sys.executable, "-c", code])))
    assert "grpc" in loaded
    assert not loaded & {"torch", "gymnasium", "ale_py", "pandas", "typer", "lz4", "psutil"}


@pytest.mark.parametrize(
    "options, why",
    [
        ("outside/cart", "needs the spaces"),
        ("outside/../x", "after the slash"),
        (f"{CART} --set env.kwargs.action={{choices=0}}", "whole numbers above 0"),
        (f"{CART} --set env.kwargs.action={{low=1,high=0}}", "below high"),
        (f"{CART} --set env.kwargs.observation=4", "does not describe a space"),
        (f"{CART} --set env.kwargs.observation={{shape=[100000,100000]}}", "at most"),
        (f"{CART} --n-actors 2", "has no actors"),
        (f"{CART} --serial", "--serial"),
    ],
)
def test_an_outside_environment_that_cannot_work_is_refused(options, why, capsys):
    assert commands.rbi(f"train dqn demo {options}") == 2
    assert why in capsys.readouterr().err
    assert not runs()


def test_a_run_in_which_no_episode_ends_finishes_without_a_score(capsys):
    assert commands.rbi(f"train dqn demo {CART} {SMALL} --max-minutes 0") == 0
    assert "there is no score" in capsys.readouterr().out
    assert runs()[0].state == "finished"


def test_the_steps_of_clients_join_imported_logs_in_the_replay_buffer(shell, tmp_path):
    logs = {"obs": np.ones((50, 4)), "action": np.arange(50) % 2, "reward": np.ones(50)}
    np.savez(tmp_path / "cart.npz", **logs, terminated=np.arange(50) % 10 == 9)
    assert commands.rbi(f"import {tmp_path}/cart.npz --out {tmp_path}/data") == 0
    server, address = serve(shell, algorithm="rbi")
    client = shell.python(EXAMPLE, address, "CartPole-v1")
    learner = shell.rbi(f"train rbi demo outside/cart {SMALL} --steps 256 --data data")
    assert [one.finish() for one in (learner, client, server)] == [0] * 3
    assert metric(runs()[0], "replay/steps")[-1] == 50 + 256


def test_the_server_says_that_clients_get_no_curriculum(shell):
    shell.rbi(f"learner dqn demo CartPole-v1 {ENDLESS} --set curriculum.gravity=5.0")
    server, _ = serve(shell, game="CartPole-v1")
    wait_until(lambda: "curriculum does not reach thin clients" in server.output)
