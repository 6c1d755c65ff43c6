"""Where an allowed name may lead. Whoever owns a name chooses its addresses."""

from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import Literal

# Clouds hand out the machine's credentials at these, apart from the link-local ones.
_METADATA = frozenset(
    map(
        ip_address,
        ("fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254", "100.100.100.200", "168.63.129.16"),
    )
)
_NAT64 = IPv6Network("64:ff9b::/96")


def kind_of(text: str) -> Literal["forbidden", "loopback", "ordinary"]:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        translated = IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        address = address.ipv4_mapped or translated or address
    if address.is_link_local or address.is_multicast or address in _METADATA:
        return "forbidden"
    # A connection to 0.0.0.0 arrives on loopback.
    return "loopback" if address.is_loopback or address.is_unspecified else "ordinary"
