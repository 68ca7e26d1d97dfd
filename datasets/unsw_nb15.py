from testbed import KnownData

from .declaring import IDENTIFIER, RESTATES_LABEL, because, names

_TTL_COLUMNS = because(
    "time-to-live values give away the capture's machines", "sttl, dttl, ct_state_ttl"
)


class UnswNb15(KnownData, name="unsw-nb15"):
    """The publisher's training and testing partitions, with nine attack categories."""

    title = "UNSW-NB15"
    citation = "Moustafa and Slay, MilCIS 2015"
    homepage = "https://research.unsw.edu.au/projects/unsw-nb15-dataset"
    official_test = "*testing?set*"
    official_test_row_count = 82_332

    columns = names("""
        id, dur, proto, service, state, spkts, dpkts, sbytes, dbytes, rate, sttl, dttl, sload,
        dload, sloss, dloss, sinpkt, dinpkt, sjit, djit, swin, stcpb, dtcpb, dwin, tcprtt, synack,
        ackdat, smean, dmean, trans_depth, response_body_len, ct_srv_src, ct_state_ttl, ct_dst_ltm,
        ct_src_dport_ltm, ct_dst_sport_ltm, ct_dst_src_ltm, is_ftp_login, ct_ftp_cmd,
        ct_flw_http_mthd, ct_src_ltm, ct_srv_dst, is_sm_ips_ports, attack_cat, label
    """)
    label = "attack_cat"
    benign = "Normal"
    classes = names("""
        Normal, Analysis, Backdoor, DoS, Exploits, Fuzzers, Generic, Reconnaissance, Shellcode,
        Worms
    """)
    spellings = {"backdoors": "Backdoor"}
    drop = because(IDENTIFIER, "id") | because(RESTATES_LABEL, "label") | _TTL_COLUMNS
    controllable = names("dur, sbytes, spkts, smean, sinpkt, sjit")


class UnswNb15Raw(KnownData, name="unsw-nb15-raw"):
    """The four full files, with 49 columns and no header. An empty category is Normal."""

    title = UnswNb15.title
    citation = UnswNb15.citation
    homepage = UnswNb15.homepage

    columns = names("""
        srcip, sport, dstip, dsport, proto, state, dur, sbytes, dbytes, sttl, dttl, sloss, dloss,
        service, Sload, Dload, Spkts, Dpkts, swin, dwin, stcpb, dtcpb, smeansz, dmeansz,
        trans_depth, res_bdy_len, Sjit, Djit, Stime, Ltime, Sintpkt, Dintpkt, tcprtt, synack,
        ackdat, is_sm_ips_ports, ct_state_ttl, ct_flw_http_mthd, is_ftp_login, ct_ftp_cmd,
        ct_srv_src, ct_srv_dst, ct_dst_ltm, ct_src_ltm, ct_src_dport_ltm, ct_dst_sport_ltm,
        ct_dst_src_ltm, attack_cat, Label
    """)
    headerless = True
    label = UnswNb15.label
    benign = UnswNb15.benign
    attack_flag = "Label"
    classes = UnswNb15.classes
    spellings = UnswNb15.spellings
    drop = (
        because("an address", "srcip, dstip")
        | because("a port", "sport, dsport")
        | because("a timestamp", "Stime, Ltime")
        | because(RESTATES_LABEL, "Label")
        | _TTL_COLUMNS
    )
    controllable = names("dur, sbytes, Spkts, smeansz, Sintpkt, Sjit")
