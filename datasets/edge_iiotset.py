from testbed import KnownData

from .declaring import IDENTIFIER, RESTATES_LABEL, because, names


class EdgeIiotset(KnownData, name="edge-iiotset"):
    """Packets, not flows. An empty field is `0` or `0.0`, by class; both read as 0."""

    title = "Edge-IIoTset"
    citation = "Ferrag, Friha, Hamouda, Maglaras and Janicke, IEEE Access 2022"
    homepage = "https://www.kaggle.com/datasets/mohamedamineferrag/edgeiiotset-cyber-security-dataset-of-iot-iiot"

    columns = names("""
        frame.time, ip.src_host, ip.dst_host, arp.dst.proto_ipv4, arp.opcode, arp.hw.size,
        arp.src.proto_ipv4, icmp.checksum, icmp.seq_le, icmp.transmit_timestamp, icmp.unused,
        http.file_data, http.content_length, http.request.uri.query, http.request.method,
        http.referer, http.request.full_uri, http.request.version, http.response, http.tls_port,
        tcp.ack, tcp.ack_raw, tcp.checksum, tcp.connection.fin, tcp.connection.rst,
        tcp.connection.syn, tcp.connection.synack, tcp.dstport, tcp.flags, tcp.flags.ack, tcp.len,
        tcp.options, tcp.payload, tcp.seq, tcp.srcport, udp.port, udp.stream, udp.time_delta,
        dns.qry.name, dns.qry.name.len, dns.qry.qu, dns.qry.type, dns.retransmission,
        dns.retransmit_request, dns.retransmit_request_in, mqtt.conack.flags,
        mqtt.conflag.cleansess, mqtt.conflags, mqtt.hdrflags, mqtt.len, mqtt.msg_decoded_as,
        mqtt.msg, mqtt.msgtype, mqtt.proto_len, mqtt.protoname, mqtt.topic, mqtt.topic_len,
        mqtt.ver, mbtcp.len, mbtcp.trans_id, mbtcp.unit_id, Attack_label, Attack_type
    """)
    label = "Attack_type"
    benign = "Normal"
    classes = names("""
        Normal, Backdoor, DDoS_HTTP, DDoS_ICMP, DDoS_TCP, DDoS_UDP, Fingerprinting, MITM, Password,
        Port_Scanning, Ransomware, SQL_injection, Uploading, Vulnerability_scanner, XSS
    """)
    spellings = {"osfingerprinting": "Fingerprinting"}
    drop = (
        because(RESTATES_LABEL, "Attack_label")
        | because(IDENTIFIER, "udp.stream, tcp.ack_raw, icmp.seq_le, icmp.checksum, tcp.checksum")
        | because("a timestamp", "frame.time, icmp.transmit_timestamp")
        | because("an address", "ip.src_host, ip.dst_host, arp.src.proto_ipv4, arp.dst.proto_ipv4")
        | because("a port", "tcp.srcport, tcp.dstport, udp.port")
        | because("raw content", "tcp.options, tcp.payload, mqtt.msg, http.file_data")
        | because("raw content", "http.request.full_uri, http.request.uri.query")
    )
    text = names("""
        http.request.method, http.referer, http.request.version, dns.qry.name.len,
        mqtt.conack.flags, mqtt.protoname, mqtt.topic
    """)
    controllable = names("tcp.len, tcp.seq, tcp.ack, http.content_length")
