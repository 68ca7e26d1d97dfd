from testbed import KnownData

from .declaring import because, names


class NslKdd(KnownData, name="nsl-kdd"):
    """Connection records in five families. The download is KDDTrain+'s 20% subset and KDDTest+."""

    title = "NSL-KDD"
    citation = "Tavallaee, Bagheri, Lu and Ghorbani, CISDA 2009"
    homepage = "https://www.unb.ca/cic/datasets/nsl.html"
    base_url = (
        "https://raw.githubusercontent.com/defcom17/NSL_KDD/"
        "27bbbdf5c5cccf9970b8b6037a0f19dc09c5a0a9/"
    )
    downloads = {
        "KDDTrain+_20Percent.txt": (
            "7ea86479faab5ca2190b7f18b4982fb058ce5bf2b46e0e1017d0d9ef90f9c16e"
        ),
        "KDDTest+.txt": "fa46b0935342616aa83b7c2578db355b6a7aaabbc492248172c7a1e8b7ab8f84",
    }
    official_test = "KDDTest*"
    redundant_files = {"KDDTrain+_20Percent.txt": "KDDTrain+.txt", "KDDTest-21.txt": "KDDTest+.txt"}

    columns = names("""
        duration, protocol_type, service, flag, src_bytes, dst_bytes, land, wrong_fragment, urgent,
        hot, num_failed_logins, logged_in, num_compromised, root_shell, su_attempted, num_root,
        num_file_creations, num_shells, num_access_files, num_outbound_cmds, is_host_login,
        is_guest_login, count, srv_count, serror_rate, srv_serror_rate, rerror_rate,
        srv_rerror_rate, same_srv_rate, diff_srv_rate, srv_diff_host_rate, dst_host_count,
        dst_host_srv_count, dst_host_same_srv_rate, dst_host_diff_srv_rate,
        dst_host_same_src_port_rate, dst_host_srv_diff_host_rate, dst_host_serror_rate,
        dst_host_srv_serror_rate, dst_host_rerror_rate, dst_host_srv_rerror_rate, label, difficulty
    """)
    headerless = True
    label = "label"
    benign = "Normal"
    groups = {
        "Normal": names("normal"),
        "DoS": names("""
            apache2, back, land, mailbomb, neptune, pod, processtable, smurf, teardrop, udpstorm
        """),
        "Probe": names("ipsweep, mscan, nmap, portsweep, saint, satan"),
        "R2L": names("""
            ftp_write, guess_passwd, imap, multihop, named, phf, sendmail, snmpgetattack, snmpguess,
            spy, warezclient, warezmaster, worm, xlock, xsnoop
        """),
        "U2R": names("""
            buffer_overflow, httptunnel, loadmodule, perl, ps, rootkit, sqlattack, xterm
        """),
    }
    grouped = True
    drop = because("worked out from the label by other classifiers", "difficulty, level")
    controllable = names("duration, src_bytes, count, srv_count")


class KddCup1999(KnownData, name="kdd-cup-1999"):
    """The connection records from which NSL-KDD was drawn. Each label ends in a full stop."""

    title = "KDD Cup 1999"
    citation = "Stolfo, Fan, Lee, Prodromidis and Chan, UCI KDD Archive 1999"
    homepage = "https://kdd.ics.uci.edu/databases/kddcup99/kddcup99.html"
    official_test = "corrected*"

    columns = NslKdd.columns[:-1]
    headerless = True
    label = "label"
    label_pattern = r".+\.|label"  # the latter for a repeated header
    benign = "Normal"
    groups = NslKdd.groups
    grouped = True
    controllable = NslKdd.controllable
