"""The data sets extracted with CICFlowMeter, each of whose versions names its columns anew."""

from testbed import KnownData

from .declaring import IDENTIFIER, RESTATES_LABEL, because, names

_IDENTIFIERS = (
    because(IDENTIFIER, "id, Flow ID")
    | because("an address", "Src IP, Dst IP, Source IP, Destination IP")
    | because("a port", "Src Port, Dst Port, Source Port, Destination Port")
    | because("a timestamp", "Timestamp")
)
_SDN_FEATURES = names("""
    Protocol, Flow Duration, Tot Fwd Pkts, Tot Bwd Pkts, TotLen Fwd Pkts, TotLen Bwd Pkts,
    Fwd Pkt Len Max, Fwd Pkt Len Min, Fwd Pkt Len Mean, Fwd Pkt Len Std, Bwd Pkt Len Max,
    Bwd Pkt Len Min, Bwd Pkt Len Mean, Bwd Pkt Len Std, Flow Byts/s, Flow Pkts/s, Flow IAT Mean,
    Flow IAT Std, Flow IAT Max, Flow IAT Min, Fwd IAT Tot, Fwd IAT Mean, Fwd IAT Std, Fwd IAT Max,
    Fwd IAT Min, Bwd IAT Tot, Bwd IAT Mean, Bwd IAT Std, Bwd IAT Max, Bwd IAT Min, Fwd Header Len,
    Bwd Header Len, Fwd Pkts/s, Bwd Pkts/s, Pkt Len Min, Pkt Len Max, Pkt Len Mean, Pkt Len Std,
    Pkt Len Var, Pkt Size Avg, Active Mean, Active Std, Active Max, Active Min, Idle Mean, Idle Std,
    Idle Max, Idle Min
""")
_OTHER_FEATURES = names("""
    Fwd PSH Flags, Bwd PSH Flags, Fwd URG Flags, Bwd URG Flags, FIN Flag Cnt, SYN Flag Cnt,
    RST Flag Cnt, PSH Flag Cnt, ACK Flag Cnt, URG Flag Cnt, CWE Flag Count, ECE Flag Cnt,
    Down/Up Ratio, Fwd Seg Size Avg, Bwd Seg Size Avg, Fwd Byts/b Avg, Fwd Pkts/b Avg,
    Fwd Blk Rate Avg, Bwd Byts/b Avg, Bwd Pkts/b Avg, Bwd Blk Rate Avg, Subflow Fwd Pkts,
    Subflow Fwd Byts, Subflow Bwd Pkts, Subflow Bwd Byts, Init Fwd Win Byts, Init Bwd Win Byts,
    Fwd Act Data Pkts, Fwd Seg Size Min
""")


class CicIds2017(KnownData, name="cic-ids2017"):
    """The MachineLearningCVE and GeneratedLabelledFlows files."""

    title = "CIC-IDS2017"
    citation = "Sharafaldin, Lashkari and Ghorbani, ICISSP 2018"
    homepage = "https://www.unb.ca/cic/datasets/ids-2017.html"

    columns = names("""
        Protocol, Flow Duration, Total Fwd Packets, Total Backward Packets,
        Total Length of Fwd Packets, Total Length of Bwd Packets, Fwd Packet Length Max,
        Fwd Packet Length Min, Fwd Packet Length Mean, Fwd Packet Length Std, Bwd Packet Length Max,
        Bwd Packet Length Min, Bwd Packet Length Mean, Bwd Packet Length Std, Flow Bytes/s,
        Flow Packets/s, Flow IAT Mean, Flow IAT Std, Flow IAT Max, Flow IAT Min, Fwd IAT Total,
        Fwd IAT Mean, Fwd IAT Std, Fwd IAT Max, Fwd IAT Min, Bwd IAT Total, Bwd IAT Mean,
        Bwd IAT Std, Bwd IAT Max, Bwd IAT Min, Fwd PSH Flags, Bwd PSH Flags, Fwd URG Flags,
        Bwd URG Flags, Fwd Header Length, Bwd Header Length, Fwd Packets/s, Bwd Packets/s,
        Min Packet Length, Max Packet Length, Packet Length Mean, Packet Length Std,
        Packet Length Variance, FIN Flag Count, SYN Flag Count, RST Flag Count, PSH Flag Count,
        ACK Flag Count, URG Flag Count, CWE Flag Count, ECE Flag Count, Down/Up Ratio,
        Average Packet Size, Avg Fwd Segment Size, Avg Bwd Segment Size, Fwd Avg Bytes/Bulk,
        Fwd Avg Packets/Bulk, Fwd Avg Bulk Rate, Bwd Avg Bytes/Bulk, Bwd Avg Packets/Bulk,
        Bwd Avg Bulk Rate, Subflow Fwd Packets, Subflow Fwd Bytes, Subflow Bwd Packets,
        Subflow Bwd Bytes, Init_Win_bytes_forward, Init_Win_bytes_backward, act_data_pkt_fwd,
        min_seg_size_forward, Active Mean, Active Std, Active Max, Active Min, Idle Mean, Idle Std,
        Idle Max, Idle Min
    """)
    label = "Label"
    benign = "BENIGN"
    classes = names("""
        BENIGN, Bot, DDoS, DoS GoldenEye, DoS Hulk, DoS Slowhttptest, DoS slowloris, FTP-Patator,
        Heartbleed, Infiltration, PortScan, SSH-Patator, Web Attack - Brute Force,
        Web Attack - Sql Injection, Web Attack - XSS
    """)
    drop = _IDENTIFIERS | because("repeats Fwd Header Length", "Fwd Header Length.1")
    controllable = names("Flow Duration, Total Fwd Packets, Fwd Packet Length Max, Fwd IAT Mean")
    twelve_hour_clock_year = 2017


class CicIds2017Corrected(KnownData, name="cic-ids2017-corrected"):
    """The re-extraction. Flows marked "Attempted" carried no attack, and count as benign."""

    title = "CIC-IDS2017 (corrected)"
    citation = (
        f"{CicIds2017.citation}; corrected by Liu, Engelen, Lynar, Essam and Joosen, IEEE CNS 2022"
    )
    homepage = "https://intrusion-detection.distrinet-research.be/CNS2022/"

    columns = names("""
        Protocol, Flow Duration, Total Fwd Packet, Total Bwd packets, Total Length of Fwd Packet,
        Total Length of Bwd Packet, Fwd Packet Length Max, Fwd Packet Length Min,
        Fwd Packet Length Mean, Fwd Packet Length Std, Bwd Packet Length Max, Bwd Packet Length Min,
        Bwd Packet Length Mean, Bwd Packet Length Std, Flow Bytes/s, Flow Packets/s, Flow IAT Mean,
        Flow IAT Std, Flow IAT Max, Flow IAT Min, Fwd IAT Total, Fwd IAT Mean, Fwd IAT Std,
        Fwd IAT Max, Fwd IAT Min, Bwd IAT Total, Bwd IAT Mean, Bwd IAT Std, Bwd IAT Max,
        Bwd IAT Min, Fwd PSH Flags, Bwd PSH Flags, Fwd URG Flags, Bwd URG Flags, Fwd RST Flags,
        Bwd RST Flags, Fwd Header Length, Bwd Header Length, Fwd Packets/s, Bwd Packets/s,
        Packet Length Min, Packet Length Max, Packet Length Mean, Packet Length Std,
        Packet Length Variance, FIN Flag Count, SYN Flag Count, RST Flag Count, PSH Flag Count,
        ACK Flag Count, URG Flag Count, CWR Flag Count, ECE Flag Count, Down/Up Ratio,
        Average Packet Size, Fwd Segment Size Avg, Bwd Segment Size Avg, Fwd Bytes/Bulk Avg,
        Fwd Packet/Bulk Avg, Fwd Bulk Rate Avg, Bwd Bytes/Bulk Avg, Bwd Packet/Bulk Avg,
        Bwd Bulk Rate Avg, Subflow Fwd Packets, Subflow Fwd Bytes, Subflow Bwd Packets,
        Subflow Bwd Bytes, FWD Init Win Bytes, Bwd Init Win Bytes, Fwd Act Data Pkts,
        Fwd Seg Size Min, Active Mean, Active Std, Active Max, Active Min, Idle Mean, Idle Std,
        Idle Max, Idle Min, ICMP Code, ICMP Type, Total TCP Flow Time
    """)
    label = "Label"
    benign = "BENIGN"
    classes = names("""
        BENIGN, Botnet, DDoS, DoS GoldenEye, DoS Hulk, DoS Slowhttptest, DoS Slowloris, FTP-Patator,
        Heartbleed, Infiltration, Infiltration - Portscan, Portscan, SSH-Patator,
        Web Attack - Brute Force, Web Attack - SQL Injection, Web Attack - XSS
    """)
    spellings = {".+attempted": "BENIGN"}
    drop = _IDENTIFIERS | because(RESTATES_LABEL, "Attempted Category")
    controllable = names("Flow Duration, Total Fwd Packet, Fwd Packet Length Max, Fwd IAT Mean")


class CseCicIds2018(KnownData, name="cse-cic-ids2018"):
    """The processed traffic files, one a day."""

    title = "CSE-CIC-IDS2018"
    citation = CicIds2017.citation
    homepage = "https://www.unb.ca/cic/datasets/ids-2018.html"

    columns = _SDN_FEATURES + _OTHER_FEATURES
    label = "Label"
    benign = "Benign"
    classes = names("""
        Benign, Bot, Brute Force -Web, Brute Force -XSS, DDOS attack-HOIC, DDOS attack-LOIC-UDP,
        DDoS attacks-LOIC-HTTP, DoS attacks-GoldenEye, DoS attacks-Hulk, DoS attacks-SlowHTTPTest,
        DoS attacks-Slowloris, FTP-BruteForce, Infilteration, SQL Injection, SSH-Bruteforce
    """)
    drop = _IDENTIFIERS
    controllable = names("Flow Duration, Tot Fwd Pkts, Fwd Pkt Len Max, Fwd IAT Mean")


class InSdn(KnownData, name="insdn"):
    """The 48 features that an SDN controller can collect. Its header is CSE-CIC-IDS2018's."""

    title = "InSDN"
    citation = "Elsayed, Le-Khac and Jurcut, IEEE Access 2020"
    homepage = "https://aseados.ucd.ie/datasets/SDN/"

    columns = _SDN_FEATURES
    label = "Label"
    benign = "Normal"
    classes = names("Normal, BFA, BOTNET, DDoS, DoS, Probe, U2R, Web-Attack")
    identifying_classes = names("BFA, Probe, U2R, Web-Attack")
    drop = _IDENTIFIERS | dict.fromkeys(_OTHER_FEATURES, "not among the 48 SDN features")
    controllable = CseCicIds2018.controllable
