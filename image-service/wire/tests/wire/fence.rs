//! A fence's rules, and the boot settings that go with them.

use std::net::{IpAddr, Ipv6Addr};

use lostwax_wire::{
    BootConfig, Edition, MAX_ADDRESSES, MAX_MACS, MAX_NETWORKS, MAX_PEERS, MAX_VLANS, MacAddress,
    Peer, Prefix, PrefixError, Rules, RulesError,
};

fn host(n: usize) -> IpAddr {
    Ipv6Addr::from_bits(0xfd << 120 | n as u128).into()
}

fn mac(n: usize) -> MacAddress {
    MacAddress([2, 0, 0, 0, (n >> 8) as u8, n as u8])
}

fn peer(n: usize) -> Peer {
    let (address, mac) = (host(n), mac(n));
    Peer { address, mac }
}

#[test]
fn a_prefix_holds_the_addresses_of_its_own_family_that_start_with_it() {
    for (prefix, inside, outside) in [
        ("10.1.0.0/17", "10.1.127.255", "10.1.128.0"),
        ("10.1.0.7", "10.1.0.7", "10.1.0.6"),
        ("0.0.0.0/0", "255.255.255.255", "::"),
        ("::/0", "::ffff:10.0.0.1", "10.0.0.1"),
        ("fd00::2/127", "fd00::3", "fd00::1"),
        ("fd00::2", "fd00::2", "fd00::3"),
    ] {
        let prefix: Prefix = prefix.parse().unwrap();
        assert!(prefix.contains(inside.parse().unwrap()), "{prefix}");
        assert!(!prefix.contains(outside.parse().unwrap()), "{prefix}");
        assert_eq!(prefix.to_string().parse(), Ok(prefix));
    }
    assert_eq!("10.1.0.7/24".parse::<Prefix>(), Err(PrefixError::HostBits));
    for text in ["", "10.0.0.0/", "10.0.0.0/33", "::/129", "10.0.0/24", "a"] {
        assert_eq!(text.parse::<Prefix>(), Err(PrefixError::Malformed));
    }
}

#[test]
fn the_longest_rules_fit_one_object_and_arrive_sorted() {
    let prefixes = |count| (0..count).map(|n| host(n).into()).collect();
    let rules = Rules {
        addresses: prefixes(MAX_ADDRESSES),
        macs: (0..MAX_MACS).map(mac).collect(),
        peers: (0..MAX_PEERS).rev().map(peer).collect(),
        networks: prefixes(MAX_NETWORKS),
        vlans: (4000..).take(MAX_VLANS).collect(),
    };
    let epoch = u64::MAX;
    let mut sent = Edition { epoch, rules };
    let arrived = Edition::decode(&sent.encode().unwrap()).unwrap();
    sent.rules.peers.reverse();
    assert_eq!(arrived, sent);

    sent.rules.peers.push(peer(MAX_PEERS));
    assert_eq!(Edition::decode(&sent.encode().unwrap()), None);
}

#[test]
fn rules_name_no_groups_and_no_reserved_tags() {
    let refusal = |change: fn(&mut Rules)| {
        let mut rules = Rules::default();
        rules.peers.push(peer(1));
        change(&mut rules);
        rules.checked().err()
    };
    assert_eq!(refusal(|it| it.vlans.push(4094)), None);
    let tag = refusal(|it| it.vlans.push(4095));
    assert_eq!(tag, Some(RulesError::Vlan(4095)));
    let group = refusal(|it| it.peers[0].address = [224, 0, 0, 1].into());
    assert!(matches!(group, Some(RulesError::Peer(_))));
    let group = refusal(|it| it.macs.push(MacAddress([0xff; 6])));
    assert!(matches!(group, Some(RulesError::Mac(_))));
}

#[test]
fn media_name_a_fence_or_sharing_only_if_they_have_it_and_never_both() {
    let parse = |more: &str| {
        let (id, key) = ("0".repeat(32), "0".repeat(64));
        let text = format!(
            "version=1\ndeployment={id}\nkey={key}\nservice=192.0.2.1:7470\nmac={}\n{more}",
            mac(1)
        );
        BootConfig::parse(text.as_bytes())
    };
    for (more, fence, share) in [
        ("fence = no", false, false),
        ("Fence = YES", true, false),
        ("share = yes", false, true),
    ] {
        let text = parse(more).unwrap().to_text();
        assert_eq!(text.contains("fence"), fence);
        assert_eq!(text.contains("share"), share);
        let again = BootConfig::parse(text.as_bytes()).unwrap();
        assert_eq!((again.fence, again.share), (fence, share));
    }
    assert!(parse("fence = 1").is_err() && parse("fence = yes\nshare = yes").is_err());
}
