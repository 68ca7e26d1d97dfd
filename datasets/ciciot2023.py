from testbed import KnownData

from .declaring import because, names


class CicIot2023(KnownData, name="ciciot2023"):
    """Both releases: 46 features and a label, or 39 features in a file named for its class."""

    title = "CICIoT2023"
    citation = "Neto, Dadkhah, Ferreira, Zohourian, Lu and Ghorbani, Sensors 2023"
    homepage = "https://www.unb.ca/cic/datasets/iotdataset-2023.html"

    columns = names("""
        flow_duration, Header_Length, Protocol Type, Duration, Rate, Srate, Drate, fin_flag_number,
        syn_flag_number, rst_flag_number, psh_flag_number, ack_flag_number, ece_flag_number,
        cwr_flag_number, ack_count, syn_count, fin_count, urg_count, rst_count, HTTP, HTTPS, DNS,
        Telnet, SMTP, SSH, IRC, TCP, UDP, DHCP, ARP, ICMP, IPv, LLC, Tot sum, Min, Max, AVG, Std,
        Tot size, IAT, Number, Magnitue, Radius, Covariance, Variance, Weight, label, Time_To_Live,
        IGMP
    """)
    label = "label"
    label_in_file_name = r"([^.]+?)\d*\."
    benign = "BenignTraffic"
    spellings = {"benign|benignfinal": "BenignTraffic"}
    groups = {
        "DDoS": names("""
            DDoS-RSTFINFlood, DDoS-PSHACK_Flood, DDoS-SYN_Flood, DDoS-UDP_Flood, DDoS-TCP_Flood,
            DDoS-ICMP_Flood, DDoS-SynonymousIP_Flood, DDoS-ACK_Fragmentation,
            DDoS-UDP_Fragmentation, DDoS-ICMP_Fragmentation, DDoS-SlowLoris, DDoS-HTTP_Flood
        """),
        "DoS": names("DoS-UDP_Flood, DoS-SYN_Flood, DoS-TCP_Flood, DoS-HTTP_Flood"),
        "Mirai": names("Mirai-greeth_flood, Mirai-greip_flood, Mirai-udpplain"),
        "Recon": names("""
            Recon-PingSweep, Recon-OSScan, Recon-PortScan, VulnerabilityScan, Recon-HostDiscovery
        """),
        "Spoofing": names("DNS_Spoofing, MITM-ArpSpoofing"),
        "Benign": names("BenignTraffic"),
        "Web": names("""
            BrowserHijacking, Backdoor_Malware, XSS, Uploading_Attack, SqlInjection,
            CommandInjection
        """),
        "BruteForce": names("DictionaryBruteForce"),
    }
    drop = because("an artefact of when each class was captured", "IAT") | because(
        "follows the extraction window, which was chosen by class", "Number, Weight"
    )
    controllable = names("Rate, Header_Length, Tot sum, flow_duration, Min, Max")
