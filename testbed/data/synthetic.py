"""Generated flows, so that the testbed runs offline. They say nothing about a real network.

Each flow is drawn from a traffic profile, and its CICFlowMeter-style features are computed from
that draw, so totals, rates and extremes agree with each other. Most attack profiles sit close to
a benign one or to another attack, as real ones do.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from testbed.randomness import generator

ROWS = 10_000
SPREAD = 0.45  # of the logarithm of each drawn quantity


class Profile(NamedTuple):
    label: str
    share: float
    protocol: str
    packets: float  # sent forward
    replies: float  # for each packet sent
    sent_size: float  # bytes a packet
    reply_size: float
    gap: float  # milliseconds between packets
    jitter: float  # relative to the gap
    window: float


PROFILES = [
    Profile("Benign", 0.22, "tcp", 14, 1.2, 180, 900, 40, 1.4, 29_000),  # browsing
    Profile("Benign", 0.10, "udp", 2, 1.0, 45, 130, 12, 0.4, 0),  # name look-ups
    Profile("Benign", 0.08, "tcp", 90, 1.8, 70, 1200, 3, 2.0, 50_000),  # downloads
    Profile("Benign", 0.07, "tcp", 35, 0.9, 90, 140, 450, 1.6, 26_000),  # remote shells
    Profile("Benign", 0.05, "tcp", 6, 0.9, 260, 280, 1500, 0.5, 12_000),  # polling
    Profile("DoS", 0.11, "tcp", 8, 0.7, 330, 1100, 8, 2.4, 22_000),
    Profile("DoS", 0.05, "tcp", 12, 0.3, 40, 60, 4000, 0.6, 26_000),
    Profile("PortScan", 0.10, "tcp", 2, 0.6, 8, 8, 1, 0.3, 1_500),
    Profile("PortScan", 0.02, "udp", 2, 0.4, 20, 70, 6, 0.4, 0),
    Profile("DDoS", 0.06, "tcp", 6, 0.8, 90, 1250, 12, 2.0, 9_000),
    Profile("DDoS", 0.03, "udp", 9, 0.3, 120, 90, 3, 0.3, 0),
    Profile("BruteForce", 0.05, "tcp", 20, 1.3, 60, 100, 160, 0.8, 28_000),
    Profile("Botnet", 0.03, "tcp", 5, 0.8, 200, 110, 800, 0.2, 8_000),
    Profile("WebAttack", 0.02, "tcp", 12, 1.0, 560, 620, 90, 1.0, 29_000),
    Profile("Infiltration", 0.01, "tcp", 55, 0.6, 330, 110, 220, 1.7, 26_000),
]


def generate() -> pd.DataFrame:
    rng = generator(0, "synthetic flows")
    profiles = pd.DataFrame(PROFILES)
    drawn = profiles.iloc[rng.choice(len(profiles), ROWS, p=profiles["share"])]

    def around(quantity: str) -> np.ndarray:
        return np.asarray(drawn[quantity].to_numpy() * rng.lognormal(0, SPREAD, ROWS))

    tcp = drawn["protocol"].to_numpy() == "tcp"
    sent = np.ceil(around("packets"))
    replies = np.round(sent * around("replies")).clip(min=sent == 1)  # two packets make a duration
    packets = sent + replies
    duration = np.ceil(around("gap") * 1000) * (packets - 1)  # microseconds
    gap = duration / (packets - 1)
    jitter = gap * np.minimum(around("jitter"), np.sqrt(packets - 2) / 2)

    flows = {"Protocol": drawn["protocol"].to_numpy(), "Flow Duration": duration}
    total_bytes = np.zeros(ROWS)
    for side, count, size in (("Fwd", sent, "sent_size"), ("Bwd", replies, "reply_size")):
        mean = np.ceil(around(size)).clip(max=1460) * (count > 0)
        reach = np.floor(np.minimum(mean, 1460 - mean) * rng.random(ROWS)) * (count > 1)
        total_bytes += count * mean
        flows |= {
            f"Total {side} Packets": count,
            f"Total Length of {side} Packets": count * mean,
            f"{side} Packet Length Mean": mean,
            f"{side} Packet Length Max": mean + reach,
            f"{side} Packet Length Min": mean - reach,
            f"{side} Header Length": count * np.where(tcp, 20, 8),
            f"{side} Packets/s": count / duration * 1e6,
        }
    flows |= {
        "Flow Bytes/s": total_bytes / duration * 1e6,
        "Flow Packets/s": packets / duration * 1e6,
        "Flow IAT Mean": gap,
        "Flow IAT Std": jitter,
        "Average Packet Size": total_bytes / packets,
        "Down/Up Ratio": replies / sent,
        "PSH Flag Count": rng.binomial(packets.astype(int), 0.3) * tcp,
        "Init_Win_bytes_forward": np.round(around("window")).clip(max=65_535),
        "Label": drawn["label"].to_numpy(),
    }
    return pd.DataFrame(flows)
