import zlib
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import pipeline, row, run
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from testbed import Claims, InputError, Layout, MalformedPayload, Packet
from testbed.federation.links import Uplink
from testbed.federation.parties import Party
from testbed.federation.wire import Reader, write_packet, write_tensors

LAYOUT = Layout(((6, 5), (6,), (3, 6), (3,)))
LARGE = Layout(((128, 70), (128,), (10, 128), (10,)))
ONE_BIT = {"quantize": {"bits": 1}}
CHAINS = [
    [],
    ["top_k"],
    ["quantize"],
    ["top_k", "quantize"],
    [{"top_k": {"scope": "global"}}, ONE_BIT, "error_feedback"],
    [{"rand_k": {"ratio": 0.5}}, "decaying_top_k", {"quantize": {"bits": 12}}],
    ["hard_threshold", {"quantize": {"bits": 3, "limit": 2}}],
    [{"quantize": {"bits": 2, "quantile": 0.5, "rounding": "stochastic"}}],
    ["rand_k"],
    ["qsgd"],
]
vectors = arrays(
    np.float32, LAYOUT.size, elements=st.floats(-1e6, 1e6, width=32, allow_subnormal=False)
).map(torch.from_numpy)


class Link:
    """One client's uplink, with both of its ends."""

    def __init__(self, *chain, layout=LAYOUT, reports=None):
        stages = pipeline(*chain)
        self.uplink = Uplink(layout, reports or {}, stages.codecs, stages.feedback)
        world = SimpleNamespace(
            seed=0, training=SimpleNamespace(rounds=11), data=SimpleNamespace(schema=None)
        )
        self.trial = SimpleNamespace(world=world, layout=layout)
        self.memories = Party(self.trial, 1, 0).memories

    def encode(self, update, claims=None, round=1):
        client = Party(self.trial, round, 0, self.memories)
        return self.uplink.encode(update, claims or Claims(1), client.context)

    def decode(self, payload, round=1):
        return self.uplink.decode(payload, Party(self.trial, round, 0).context)

    def __call__(self, update, round=1):
        return self.decode(self.encode(update, round=round), round)[0]


def normal(size):
    return torch.randn(size, generator=torch.Generator().manual_seed(0))


@given(vectors)
def test_without_codecs_nothing_is_lost_and_every_byte_is_counted(update):
    link = Link(reports={"counts": (3,)})
    payload = link.encode(update, Claims(17, {"counts": torch.tensor([4, 0, 13])}))
    decoded, claims = link.decode(payload)
    assert torch.equal(decoded, update)
    assert (claims.examples, claims.reports["counts"].tolist()) == (17, [4, 0, 13])
    assert len(payload) == 1 + 4 * (1 + 3 + LAYOUT.size)


@given(st.integers(0, 15), st.booleans(), st.booleans(), st.data())
def test_the_wire_gives_back_every_packet_exactly(bits, signs_only, some_agreed, data):
    masks = arrays(bool, LAYOUT.size)
    agreed = data.draw(masks) if some_agreed else None
    kept = data.draw(masks) & (True if agreed is None else agreed)
    levels = st.sampled_from([-1, 1]) if signs_only else st.integers(-(2**bits), 2**bits - 1)
    values = data.draw(arrays(np.int16, int(kept.sum()), elements=levels))
    packet = Packet(LAYOUT, values, kept, np.float32([0.5, 1, 2, 3]))
    reader = Reader(write_packet(packet, agreed))
    assert np.array_equal(reader.packet(LAYOUT, agreed).dense(), packet.dense())
    reader.finish()


def test_an_absent_class_costs_one_bit():
    table = torch.zeros(10, 64).index_fill(0, torch.tensor([2, 7]), 0.5)
    payload = write_tensors({"t": table}, {"t": (10, 64)})
    assert len(payload) == 2 + 2 * 64 * 4
    assert torch.equal(Reader(payload).tensors({"t": (10, 64)})["t"], table)


@given(vectors, st.floats(0.01, 1), st.sampled_from(["layer", "global"]))
def test_top_k_keeps_the_largest(update, ratio, scope):
    decoded = Link({"top_k": {"ratio": ratio, "scope": scope}})(update)
    for part in LAYOUT.layers if scope == "layer" else [slice(None)]:
        whole = update[part]
        k = max(1, int(ratio * len(whole) + 1e-9))
        largest = whole.abs().argsort(descending=True, stable=True)[:k]
        expected = torch.zeros_like(whole).scatter(0, largest, whole[largest])
        assert torch.equal(decoded[part], expected)


@given(vectors, st.floats(1, 1e6, width=32))
def test_a_threshold_keeps_what_reaches_it(update, threshold):
    decoded = Link({"hard_threshold": {"threshold": threshold}})(update)
    assert torch.equal(decoded, update * (update.abs() >= threshold))


def test_a_decaying_share_falls_and_the_server_holds_clients_to_it():
    link, update = Link("decaying_top_k", layout=Layout(((1000,),))), normal(1000)
    assert [link(update, round).count_nonzero() for round in (1, 6, 11)] == [200, 125, 50]
    with pytest.raises(MalformedPayload):
        link.decode(link.encode(update, round=1), round=2)


def test_an_adaptive_share_falls_under_attack_only():
    results = run(
        federation={"partition": "iid"},
        training={"rounds": 6},
        attacks={"noise": "gaussian_noise"},
        defenses={"a": ["adaptive_top_k", "norm_clip"]},
    )
    sent = results.rounds.query("defense == 'a'").groupby("attack").bytes_up.apply(list)
    assert min(sent["none"]) > 0.95 * max(sent["none"])
    assert sent["noise"][1] < 0.6 * sent["noise"][0] and sent["noise"][5] < 0.15 * sent["noise"][0]
    assert not results.runs.set_aside.any()


@given(vectors, st.integers(2, 16), st.sampled_from(["nearest", "stochastic"]))
def test_quantisation_is_within_its_bound(update, bits, rounding):
    decoded = Link({"quantize": {"bits": bits, "rounding": rounding}})(update)
    for layer in LAYOUT.layers:
        largest = update[layer].abs().max().item()
        bound = largest / (2 ** (bits - 1) - 1) * (0.5 if rounding == "nearest" else 1)
        assert (decoded - update)[layer].abs().max() <= bound + 1e-6 * largest + 1e-38
        assert len(decoded[layer].unique()) < 2**bits


def test_one_bit_is_the_sign_at_the_mean_magnitude_and_zeros_do_not_drift():
    link = Link(ONE_BIT, layout=Layout(((4,), (4001,))))
    decoded = link(torch.cat([torch.tensor([1.0, -2, 3, -6, 4001]), torch.zeros(4000)]))
    assert decoded[:4].tolist() == [3, -3, 3, -3]
    assert set(decoded[5:].tolist()) == {-1, 1} and abs(decoded[5:].mean()) < 0.05


@pytest.mark.parametrize("outermost", [{"limit": 4}, {"quantile": 2 / 3}])
def test_a_limit_cuts_off_what_lies_beyond(outermost):
    link = Link({"quantize": {"bits": 2, **outermost}}, layout=Layout(((5,),)))
    assert link(torch.tensor([0.0, 1, 3, -4, 1000])).tolist() == [0, 0, 4, -4, 4]


@pytest.mark.parametrize(
    "codec",
    [{"quantize": {"bits": bits, "rounding": "stochastic"}} for bits in (1, 2, 4)]
    + [{"qsgd": {"levels": 300}}, {"rand_k": {"ratio": 0.3}}],
)
@given(arrays(np.float32, 6, elements=st.integers(-100, 100)).map(torch.from_numpy))
def test_random_codecs_are_unbiased(codec, values):
    copies = 20_000  # of each value, and each is rounded or drawn by itself
    decoded = Link(codec, layout=Layout(((6 * copies,),)))(values.repeat(copies))
    error = decoded.view(copies, 6).double().mean(dim=0) - values
    assert (error.abs() <= 5 * 1.6 * values.abs().max() / copies**0.5).all()


@pytest.mark.parametrize("chain", [chain for chain in CHAINS[1:] if "error_feedback" not in chain])
@given(st.lists(vectors, min_size=1, max_size=4))
def test_error_feedback_loses_nothing(chain, updates):
    link = Link(*chain, "error_feedback")
    sent = sum(link(update, round).double() for round, update in enumerate(updates, 1))
    owed = sent + link.memories["error_feedback"]["residual"]
    largest = torch.stack(updates).abs().max().item()
    assert torch.allclose(owed, sum(map(torch.Tensor.double, updates)), 0, 1e-5 * largest)


@pytest.mark.parametrize("codec", ["top_k", "rand_k", {"qsgd": {"levels": 4}}, ONE_BIT])
def test_the_residual_stays_bounded(codec):
    link, update = Link(codec, "error_feedback", layout=Layout(((200,),))), normal(200)
    for round in range(1, 200):
        link(update.roll(round), round)
    assert link.memories["error_feedback"]["residual"].norm() < 10 * update.norm()


def test_a_broken_round_does_not_spoil_the_residual():
    link = Link("top_k", "error_feedback")
    link(torch.full((LAYOUT.size,), torch.nan))
    assert link(normal(LAYOUT.size), 2).isfinite().all()


@given(vectors)
def test_chained_codecs_equal_one_after_the_other(update):
    expected = Link("quantize")(Link("top_k")(update))
    assert torch.equal(Link("top_k", "quantize")(update), expected)


@pytest.mark.parametrize(
    ("chain", "least", "most"),
    [
        (["top_k", "quantize"], 20, 40),  # 40 would mean that the indices went uncounted
        ([ONE_BIT], 31, 32),
        ([{"quantize": {"bits": 4}}], 8, 16),
        (["rand_k"], 9.9, 10),
    ],
)
def test_sizes_are_near_what_the_information_allows(chain, least, most):
    size = len(Link(*chain, layout=LARGE).encode(normal(LARGE.size)))
    assert least < 4 * LARGE.size / size < most


def test_buffers_are_sent_whole():
    update = normal(LAYOUT.size)
    decoded = Link("top_k", ONE_BIT, layout=Layout(LAYOUT.shapes, buffers=2))(update)
    assert torch.equal(decoded[:36], update[:36]) and decoded[36:].count_nonzero() == 2


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_broken_update_never_comes_out_finite(chain, bad):
    update = torch.ones(LAYOUT.size)
    update[7] = bad
    assert not Link(*chain)(update).isfinite().all()


@pytest.mark.parametrize(
    ("sent", "allowed"),
    [
        ([], "top_k"),
        ([], "rand_k"),
        ([{"top_k": {"ratio": 0.5}}], "top_k"),
        ([{"top_k": {"ratio": 0.5}}], {"top_k": {"scope": "global"}}),
        ([], "quantize"),
        ([{"quantize": {"bits": 9}}], "quantize"),
        (["quantize"], {"quantize": {"bits": 4}}),
        ([{"quantize": {"bits": 2}}], ONE_BIT),
        (["quantize"], {"quantize": {"limit": 1}}),
        (["quantize"], "qsgd"),
    ],
)
def test_the_decoder_enforces_the_budget(sent, allowed):
    payload = Link(*sent).encode(torch.arange(LAYOUT.size).float())
    with pytest.raises(MalformedPayload):
        Link(allowed).decode(payload)


@pytest.mark.parametrize("chain", CHAINS)
@given(st.integers(0, 300), st.integers(0, 8), st.binary(max_size=8))
def test_damaged_payloads_decode_or_are_malformed(chain, start, cut, inserted):
    link = Link(*chain, reports={"table": (3, 2)})
    payload = link.encode(torch.arange(LAYOUT.size).float(), Claims(1, {"table": torch.eye(3, 2)}))
    start %= len(payload)
    with suppress(MalformedPayload):
        update, _ = link.decode(payload[:start] + inserted + payload[start + cut :])
        assert update.shape == (LAYOUT.size,)
    for damaged in (payload[:start], payload + b"\0"):
        with pytest.raises(MalformedPayload):
            link.decode(damaged)


@pytest.mark.parametrize("chain", CHAINS)
@given(st.sampled_from([2, 4, 8, 16, 32]), st.binary(min_size=16, max_size=16), st.data())
def test_any_scales_and_levels_decode_or_are_malformed(chain, flags, scales, data):
    size = -(-LAYOUT.size * flags // 16)
    levels = zlib.compress(data.draw(st.binary(min_size=size, max_size=size)), wbits=-15)
    with suppress(MalformedPayload):
        update, _ = Link(*chain).decode(bytes([0, 0, 0, 0, flags]) + scales + levels)
        assert update.shape == (LAYOUT.size,) and update.dtype == torch.float32


def test_a_section_that_inflates_too_far_is_refused():
    with pytest.raises(MalformedPayload, match="wrong length"):
        Link().decode(bytes(4) + b"\1" + zlib.compress(bytes(10**7), wbits=-15))


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (["error_feedback"], "there is none"),
        (["top_k", "top_k"], "occurs twice"),
        (["quantize", "qsgd"], "undo each other"),
        (["sign_sgd", "top_k"], "Put it first"),
        (["top_k", "rand_k"], "before the other codecs"),
        (["norm_clip", "adaptive_top_k"], "would hide anomalies"),
        ([{"rand_k": {"unbiased": True}}, "error_feedback"], "diverges"),
        ([{"quantize": {"bits": 1, "rounding": "stochastic"}}, "error_feedback"], "diverges"),
        ([{"decaying_top_k": {"ratio": 0.01}}], "must not be above"),
        ([{"quantize": {"limit": 1, "quantile": 0.9}}], "Keep one"),
    ],
)
def test_chains_that_make_no_sense_are_refused(chain, message):
    with pytest.raises(InputError, match=message):
        pipeline(*chain)


def test_compression_with_feedback_and_clipping_keeps_fedavgs_score_under_noise():
    summary = run(
        data={},
        training={},
        adversary={"clients": 1},
        attacks={"noise": "gaussian_noise"},
        defenses={"small": ["top_k", "quantize", "error_feedback", "norm_clip"]},
    ).summary
    small = row(summary, "noise", "small")
    assert small.total_loss < 0.05 < row(summary, "noise").total_loss
    assert row(summary).bytes_up > 24 * small.bytes_up
