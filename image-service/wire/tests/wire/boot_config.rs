use std::net::Ipv4Addr;

use lostwax_wire::{
    Addressing, BootConfig, ConfigError, DeploymentId, MAX_CONFIG_BYTES, MacAddress, Mode,
};
use proptest::prelude::*;

const KEY: &str = "c0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ff";

fn file() -> String {
    format!(
        "version = 1\n\
         deployment = abababababababababababababababab\n\
         key = {KEY}\n\
         service = 192.0.2.1:7470\n\
         mac = 52:54:00:aa:bb:cc\n\
         address = 192.0.2.10/24\n\
         gateway = 192.0.2.254\n\
         vlan = 4094\n\
         mtu = 9000\n"
    )
}

fn without(names: &[&str]) -> String {
    let kept = |line: &&str| !names.iter().any(|name| line.starts_with(name));
    file().split_inclusive('\n').filter(kept).collect()
}

fn with(name: &str, value: &str) -> String {
    format!("{}{name} = {value}\n", without(&[name]))
}

fn parse(file: impl AsRef<[u8]>) -> Result<BootConfig, ConfigError> {
    BootConfig::parse(file.as_ref())
}

fn error(file: impl AsRef<[u8]>) -> ConfigError {
    parse(file).unwrap_err()
}

fn assert_reads_as_usual(file: &str) {
    let config = parse(file).unwrap_or_else(|error| panic!("{error}: {file:?}"));
    assert_eq!(config.credentials.deployment, DeploymentId([0xAB; 16]));
    assert_eq!(hex::encode(config.credentials.key.expose()), KEY);
    assert_eq!(config.service.to_string(), "192.0.2.1:7470");
    assert_eq!(config.mac, MacAddress([0x52, 0x54, 0, 0xAA, 0xBB, 0xCC]));
    let addressing = Addressing::Static {
        address: Ipv4Addr::new(192, 0, 2, 10),
        prefix: 24,
        gateway: Some(Ipv4Addr::new(192, 0, 2, 254)),
    };
    assert_eq!(config.addressing, addressing);
    assert_eq!((config.vlan, config.mtu), (Some(4094), 9000));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for file in [
        file(),
        file().replace('\n', "\r\n"),
        file().replace('\n', "\r"),
        format!("\u{feff}{}", file()),
        file().to_uppercase(),
        file().trim_end().to_owned(),
        file().replace(" = ", "="),
        file().replace(" = ", "\t=\t").replace('\n', " \n\n  "),
        format!("# a = b\n{}", file().replace('\n', " # a remark\n")),
        with("mac", "52-54-00-AA-BB-CC"),
    ] {
        assert_reads_as_usual(&file);
    }
}

#[test]
fn dhcp_is_the_default_and_takes_no_gateway() {
    let bare = without(&["address", "gateway"]);
    for file in [bare.clone(), bare + "address = DHCP"] {
        assert_eq!(parse(file).unwrap().addressing, Addressing::Dhcp);
    }
    let error = error(with("address", "dhcp")).to_string();
    assert_eq!(error, "`gateway` must be left out with DHCP");
}

#[test]
fn the_network_is_untagged_and_of_the_standard_mtu_by_default() {
    let config = parse(without(&["vlan", "mtu"])).unwrap();
    assert_eq!((config.vlan, config.mtu), (None, 1500));
}

#[test]
fn a_service_in_another_subnet_needs_a_gateway() {
    assert!(parse(without(&["gateway"])).is_ok());
    let far = |file: String| file.replace("192.0.2.1:", "192.0.3.1:");
    assert_eq!(error(far(without(&["gateway"]))), ConfigError::NoRoute);
    assert!(parse(far(file())).is_ok());
    assert!(parse(far(without(&["address", "gateway"]))).is_ok());
}

#[test]
fn up_to_four_services_are_read_in_order() {
    let all = ["192.0.2.9:1", "192.0.2.1:1", "192.0.2.1:2", "192.0.3.1:1"];
    for between in [",", ", ", " ", " ,\t"] {
        let services = parse(with("service", &(all.join(between) + between)));
        let expected = all.map(|service| service.parse().unwrap());
        assert_eq!(services.unwrap().services(), expected);
    }
    let five = with("service", &(all.join(",") + ",192.0.2.5:1"));
    let refusal = error(five).to_string();
    assert_eq!(refusal, "`service` has 5 addresses, and the limit is 4");
    let unrouted = without(&["service", "gateway"]) + "service = " + &all.join(",");
    assert_eq!(error(unrouted), ConfigError::NoRoute);
}

#[test]
fn a_config_is_written_as_it_is_read() {
    let several = file().replace(":7470", ":7470, 192.0.3.1:7");
    let plain = without(&["gateway", "vlan"]);
    let dhcp = plain.replace("192.0.2.10/24", "dhcp");
    for file in [file(), several, plain, dhcp] {
        assert_eq!(parse(&file).unwrap().to_text(), file);
    }
}

#[test]
fn vectors_are_left_to_the_hypervisor_unless_the_file_says() {
    assert_eq!(parse(file()).unwrap().vectors, None);
    for (word, wanted) in [("Yes", true), ("no", false)] {
        let text = parse(with("vectors", word)).unwrap().to_text();
        assert_eq!(parse(text).unwrap().vectors, Some(wanted));
    }
    let refused = error(with("vectors", "avx"));
    assert_eq!(refused.to_string(), "`vectors` must be `yes` or `no`");
}

#[test]
fn the_mode_is_deploy_by_default_and_a_check_needs_only_the_version() {
    let mode = |file: &str| Mode::of(file.as_bytes());
    assert_eq!(mode(&file()), Ok(Mode::Deploy));
    assert_eq!(mode(&with("mode", "Deploy")), Ok(Mode::Deploy));
    assert_reads_as_usual(&with("mode", "deploy"));
    assert_eq!(mode("\u{feff}version = 1\r\nMODE = CHECK"), Ok(Mode::Check));
    assert_eq!(mode("mode = check"), Err(ConfigError::Missing("version")));
    // A slip must not turn a check into a deployment.
    let error = mode(&with("mode", "chek")).unwrap_err().to_string();
    assert_eq!(error, "`mode` must be `deploy` or `check`");
    assert_eq!(mode(&with("mod", "check")), Err(ConfigError::Unknown(10)));
}

#[test]
fn other_encodings_are_refused_by_name() {
    for text in [file(), format!("\u{feff}{}", file())] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = text.encode_utf16().flat_map(order).collect();
            assert_eq!(error(bytes), ConfigError::Encoding);
        }
    }
    assert_eq!(error(b"# caf\xe9\n"), ConfigError::Encoding);
}

#[test]
fn the_length_limit_is_exact() {
    let longest = format!("{:#<MAX_CONFIG_BYTES$}", file());
    assert_reads_as_usual(&longest);
    assert_eq!(error(longest + "#"), ConfigError::TooLong);
}

#[test]
fn a_missing_repeated_or_strange_line_is_pointed_out() {
    for name in ["version", "deployment", "key", "service", "mac"] {
        assert_eq!(error(without(&[name])), ConfigError::Missing(name));
    }
    assert_eq!(error(""), ConfigError::Missing("version"));
    assert_eq!(error(file() + "MAC = 1"), ConfigError::Repeated("mac"));
    for end in ["\n", "\r\n"] {
        let file = file().replace('\n', end);
        assert_eq!(
            error(file.clone() + "colour = red"),
            ConfigError::Unknown(10)
        );
        assert_eq!(error(file + "red"), ConfigError::Syntax(10));
    }
}

#[test]
fn a_later_version_is_reported_ahead_of_its_new_settings() {
    let error = error(format!("colour = red\n{}", with("version", "2")));
    assert!(error.to_string().contains("of version 2,"), "{error}");
}

#[test]
fn a_bad_value_is_refused_by_its_name() {
    let bad: [(&str, &[&str]); 8] = [
        ("deployment", &["", "abab", KEY]),
        ("key", &[&KEY[1..], &KEY.replace('c', "g")]),
        (
            "service",
            &[
                "192.0.2.1",
                "192.0.2.1:0",
                "0.0.0.0:1",
                "224.0.0.1:1",
                "a.example:1",
                ",",
                "192.0.2.1:1, 192.0.2.2",
                "192.0.2.1:1, 192.0.2.1:1",
            ],
        ),
        (
            "mac",
            &["52:54:00:aa:bb", "52:54:00:aa:bb:cc:dd", "525400aabbcc"],
        ),
        (
            "address",
            &["192.0.2.10", "192.0.2.10/33", "255.255.255.255/8", "::1/64"],
        ),
        ("gateway", &["", "0.0.0.0", "192.0.2.254/24", "192.0.3.1"]),
        ("vlan", &["", "0", "4095", "-1", "0x10", "none"]),
        ("mtu", &["", "1279", "9001", "9,000", "9k", "74536"]),
    ];
    for (setting, values) in bad {
        for value in values {
            let error = error(with(setting, value));
            let named = matches!(error, ConfigError::Invalid { name, .. } if name == setting);
            assert!(named, "{setting} = {value}: {error}");
        }
    }
}

fn shows_the_key(file: &str) -> bool {
    let shown = match parse(file) {
        Ok(config) => format!("{config:?} {config:02x?}").replace(", ", ""),
        Err(error) => format!("{error} {error:?}"),
    };
    shown.contains(&KEY[..6])
}

#[test]
fn the_key_is_not_shown_wherever_it_strays() {
    let names = [
        "version",
        "deployment",
        "service",
        "mac",
        "address",
        "gateway",
        "vlan",
        "mtu",
        KEY,
    ];
    let strays = names.map(|name| with(name, KEY));
    for file in [file(), file() + KEY, file().replace('\n', " ")]
        .iter()
        .chain(&strays)
    {
        assert!(!shows_the_key(file), "{file}");
    }
}

proptest! {
    #[test]
    fn no_slip_of_the_hand_shows_the_key(at in 0..file().len(), cut in 0..60_usize, typed: char) {
        let mut file = file();
        file.replace_range(at..file.len().min(at + cut), &typed.to_string());
        prop_assert!(!shows_the_key(&file));
    }
}

#[test]
fn devices_to_hide_are_read_as_people_write_them() {
    let config = parse(with("hide", "USB, vga 1A03:2000,0000:00:1F.2")).unwrap();
    assert!(
        config
            .to_text()
            .ends_with("hide = usb, vga, 1a03:2000, 00:1f.2\n")
    );
    assert_eq!(parse(config.to_text()).unwrap().hide, config.hide);
    let is_hidden =
        |address, id, class| config.hide.iter().any(|it| it.matches(address, id, class));
    assert!(is_hidden(0xFA, [0; 2], [1, 6]) && is_hidden(0, [0x1A03, 0x2000], [0; 2]));
    assert!(is_hidden(0, [0; 2], [0x0C, 3]) && !is_hidden(0xFB, [0; 2], [0x0C, 5]));
    for wrong in [
        "sata",
        "1a03",
        "00:20.0",
        "00:1f.8",
        "0001:00:1f.2",
        &"usb,".repeat(17),
    ] {
        assert!(
            error(with("hide", wrong))
                .to_string()
                .starts_with("`hide` must be")
        );
    }
}
